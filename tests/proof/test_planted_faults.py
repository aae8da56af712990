"""Each check must fail when a fault is planted in a copy of the source. Part of the long run."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.proof.sequences import LONG, untimed_if_long

PROJECT = Path(__file__).parents[2]

#: The check, the file in sharedosfs/, its right text, and the fault.
FAULTS = {
    "exclusions stop following renames": (
        "model",
        "store/transaction.py",
        "followed = follow_move(stored.grant, source, target)",
        "followed = stored.grant",
    ),
    "stale saves are let through": (
        "model",
        "gateway/session/guard.py",
        "return seen == entry.seq or is_same",
        "return True",
    ),
    "open files outlive a revocation": (
        "model",
        "gateway/session/session.py",
        "if not self.holds(permit):",
        "if False:",
    ),
    "denials are not audited": (
        "model",
        "gateway/session/session.py",
        'self.audit.add(self.audit.record("denied", action, path, reason=reason))',
        "pass",
    ),
    "changes tell where a file was moved from": (
        "noninterference",
        "gateway/events.py",
        ' and session.access.at(change.other).allows("stat")',
        "",
    ),
    "a folder's version counts hidden files": (
        "noninterference",
        "gateway/results.py",
        "if describe(session, entry).id:",
        "if True:",
    ),
    "rmdir tells of hidden files": (
        "noninterference",
        "gateway/ops/writes.py",
        "(recursive or not permissions.lists_everything)",
        "recursive",
    ),
    "sizes show without a grant": (
        "noninterference",
        "policy/access.py",
        "any(action in self.grants for action in _SHOWS_ATTRIBUTES)",
        "True",
    ),
    "a tag that is taken away goes on hiding": (
        "model",
        "store/hiding/marks.py",
        "book.put_mark(source, Mark(path, Reason.PAST))",
        "pass",
    ),
    "a new rule misses the notes that exist": (
        "model",
        "store/hiding/tracker.py",
        "            self._apply(survey)",
        "            pass",
    ),
    "a held change lands": (
        "model",
        "gateway/commit/hold_check.py",
        "if not any(self._is_held(catalog, mutation) for mutation in mutations):",
        "if True:",
    ),
    "an author misses what others add to its held file": (
        "model",
        "gateway/held/held_work.py",
        "        if needs_work:",
        "        if False:",
    ),
    "a revision that had a tag is served": (
        "noninterference",
        "gateway/past.py",
        "return access.hides_labels(path, labels)",
        "return False",
    ),
    "a tagged note differs from a missing one": (
        "noninterference",
        "gateway/session/session.py",
        "not (self.waits_for_peers and self.access.may_hide_by_content(path))",
        "True",
    ),
    "copies of hidden notes are served": (
        "noninterference",
        "store/hiding/tracker.py",
        "guesser.find_copies(trusted, self.arrivals_after)",
        "pass",
    ),
    "a commit is not rolled forward": (
        "crashes",
        "store/local/engine.py",
        "if journal_id is None or journal_id == self._lock.applied:",
        "if True:",
    ),
    "a dead writer's last commit goes unseen": (
        "crashes",
        "store/local/engine.py",
        "LmdbReader(self._storage, write=True)",
        "self.read()",
    ),
    "a closed save is not published after a kill": (
        "crashes",
        "gateway/handles/saves.py",
        "self.file.mark_flushed(True)",
        "pass",
    ),
    "content is not synced before the catalog": (
        "crashes",
        "store/local/engine.py",
        "self._packs.sync()",
        "pass",
    ),
}


def test_each_fault_still_has_its_place():
    for _, file, right, _ in FAULTS.values():
        assert (PROJECT / "sharedosfs" / file).read_text().count(right) == 1, right


@untimed_if_long
@pytest.mark.skipif(not LONG, reason="set SHAREDOSFS_LONG=1")
@pytest.mark.parametrize("fault", FAULTS)
def test_the_check_finds(fault, tmp_path):
    check, file, right, wrong = FAULTS[fault]
    source = (PROJECT / "sharedosfs" / file).read_text()
    for folder in ("sharedosfs", "mountctl", "tests"):
        shutil.copytree(PROJECT / folder, tmp_path / folder)
    shutil.copy(PROJECT / "pyproject.toml", tmp_path)
    (tmp_path / "sharedosfs" / file).write_text(source.replace(right, wrong))
    # The long run, which ends at its first mismatch.
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            f"tests/proof/test_{check}.py",
            "-x",
            "-k",
            "not postgres and not at_random",
        ],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path), "SHAREDOSFS_SHRINK_SECONDS": "0"},
        capture_output=True,
        text=True,
    )
    found = re.search(r"^Mismatch in.*?(?=^after these steps)", done.stdout, re.DOTALL | re.MULTILINE)
    found = (
        re.search(r"^E +(assert|AssertionError).*", done.stdout, re.MULTILINE)
        if check == "crashes"
        else found
    )
    assert done.returncode == 1 and found, done.stdout
    print(found[0])
