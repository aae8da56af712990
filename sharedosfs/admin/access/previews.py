"""The files that ending a rule or a grant would affect, and those that a token opens. Nothing is changed."""

from sharedosfs.admin.access.inspection import Inspection, walk_with
from sharedosfs.admin.access.selectors import covered_files
from sharedosfs.errors import NotFound
from sharedosfs.policy.access import DEFAULT_PURPOSE, Access
from sharedosfs.policy.addresses import OWNER, Address
from sharedosfs.policy.paths import StorePath
from sharedosfs.policy.rules import RuleKind
from sharedosfs.policy.selectors import Selector
from sharedosfs.store.records import FOLDER
from sharedosfs.store.store import Store

FilesByActor = dict[Address, list[StorePath]]


def reachable(store: Store, actor: Address, purpose: str = DEFAULT_PURPOSE) -> list[StorePath]:
    """The files on which the actor may do anything."""
    inspection = Inspection(store)
    nothing = Access({}, actor, purpose, inspection.now)
    return _only_in(store, inspection.access(actor, purpose).without(inspection.spent), nothing)


def lost_with_grant(store: Store, grant_id: str) -> FilesByActor:
    """The files on which its holder, and whoever it was delegated to, would lose some action."""
    now = Inspection(store)
    if grant_id not in now.grants:
        raise NotFound(f"grant {grant_id!r} has ended, or never was")
    then = now.without_grant(grant_id)
    ending = {grant.subject for key, grant in now.grants.items() if key not in then.grants}
    found: FilesByActor = {}
    for actor in sorted(ending):
        pairs = ((now.access(actor, each), then.access(actor, each)) for each in _purposes(now, actor))
        found[actor] = sorted({path for pair in pairs for path in _only_in(store, *pair)})
    return found


def freed_from_rule(store: Store, rule_id: str) -> FilesByActor:
    """The files that each actor would come to see, or would come to change without waiting."""
    now = Inspection(store)
    rule = next((each for each in now.book.rules if each.id == rule_id), None)
    if rule is None:
        raise NotFound(f"there is no rule {rule_id!r}")
    others = [each for each in now.book.rules if each is not rule]
    selectors = [rule.selector, *map(Selector.of_path, rule.renamed_to)]
    covered = covered_files(store, selectors) if rule.kind == RuleKind.HOLD else {}
    found: FilesByActor = {}
    for actor in sorted({grant.subject for grant in now.grants.values()} - {OWNER}):
        files: set[StorePath] = set()
        for purpose in _purposes(now, actor):
            access = now.access(actor, purpose)
            if rule in access.holds:
                files.update(path for paths in covered.values() for path in paths if access.at(path).grants)
            elif rule.kind == RuleKind.HIDE:
                freed = Access(now.grants, actor, purpose, now.now, others, now.book.marks, now.removed_roots)
                files.update(_only_in(store, freed, access))
        if files:
            found[actor] = sorted(files)
    return found


def _purposes(inspection: Inspection, actor: Address) -> set[str]:
    own = (grant for grant in inspection.grants.values() if grant.subject == actor)
    return {purpose for grant in own for purpose in grant.constraints.purposes or (DEFAULT_PURPOSE,)}


def _only_in(store: Store, wider: Access, narrower: Access) -> list[StorePath]:
    with store.read() as catalog:
        return [
            entry.path
            for entry, (more, less) in walk_with(catalog, [wider.top, narrower.top])
            if entry.kind != FOLDER and more.grants.keys() - less.grants.keys()
        ]
