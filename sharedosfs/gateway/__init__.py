"""The only door to a store for an actor: every operation authorizes, acts and audits.

Adapters use        view, ops/, history/, handles/, results
Those are built on  waiting, commit/, content, past, lookup, needs
And all of it on    session, which alone decides, with permits, calls, audit_buffer and guard
"""
