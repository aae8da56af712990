"""What the random checks share: the length of a run, and cutting a failing sequence down.

A step is a tuple of a call's name and its arguments, so a sequence can be printed, pasted and replayed.
"""

import errno
import os
import time
import traceback
from collections import Counter

import pytest

LONG = os.environ.get("SHAREDOSFS_LONG") == "1"
SEED = int(os.environ.get("SHAREDOSFS_SEED", "0"))
SHRINK_SECONDS = float(os.environ.get("SHAREDOSFS_SHRINK_SECONDS", "20"))

untimed_if_long = pytest.mark.timeout(0 if LONG else 180)


class Mismatch(AssertionError):
    """The two sides of a check disagree."""


def compare(what, found, expected):
    if found != expected:
        raise Mismatch(f"{what}:\n   found {found!r:.1500}\nexpected {expected!r:.1500}")


def outcome(call, *arguments):
    """What a call returns, or the name of its errno."""
    try:
        return call(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]


def fail_with_shortest(steps, mismatch, replay):
    """Drop steps for as long as `replay` still raises a Mismatch, then fail with those that are left."""
    deadline, first = time.monotonic() + SHRINK_SECONDS, mismatch

    def attempt(fewer):
        nonlocal steps, mismatch
        if len(fewer) < len(steps) and time.monotonic() < deadline:
            try:
                replay(fewer)
            except Mismatch as again:
                steps, mismatch = fewer, again
            except Exception:
                steps, mismatch = fewer, Mismatch(traceback.format_exc())

    for call, _ in Counter(step[0] for step in steps).most_common():
        attempt([step for step in steps[:-1] if step[0] != call] + steps[-1:])
    for size in (32, 8, 3, 1, 1):
        for start in reversed(range(0, len(steps), size)):
            attempt(steps[:start] + steps[start + size :])
    listed = "".join(f"    {step!r},\n" for step in steps)
    # A shorter sequence can fail for a reason of its own.
    before = "" if mismatch is first else f"Before they were cut down: {first}"
    pytest.fail(f"Mismatch in {mismatch}\nafter these steps:\n{listed}{before}", pytrace=False)
