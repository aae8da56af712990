"""A program written against a release keeps working. A recorded surface must never be made again."""

import gzip
import re
import sys
from pathlib import Path

from tests.world import sh

HERE = Path(__file__).parent


def test_all_that_a_release_offered_is_still_there_or_was_removed_on_purpose(tmp_path):
    surfaces = [gzip.decompress(file.read_bytes()) for file in HERE.parent.glob("fixtures/surface-*.txt.gz")]
    released = {line for surface in surfaces for line in surface.decode().splitlines()}
    assert len(surfaces) == 2 and len(released) > 1500
    home = {"HOME": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path / "config")}
    now = sh('"$@"', sys.executable, "-P", HERE / "surface.py", tmp_path / "store", cwd=tmp_path, env=home)
    gone = released - set(now.stdout.splitlines())
    explained = set()
    for removal in (HERE / "removed.txt").read_text().splitlines():
        if removal and not removal.startswith("#"):
            pattern = ".*".join(map(re.escape, removal.split("*")))
            matches = {line for line in gone if re.fullmatch(pattern, line)}
            assert matches, f"removed.txt names what has not been removed: {removal}"
            explained |= matches
    assert sorted(gone - explained) == []
