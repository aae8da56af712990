"""A program written against a release keeps working. A recorded surface must never be made again."""

import gzip
import sys
from pathlib import Path

from tests.world import sh

HERE = Path(__file__).parent


def test_all_that_the_first_release_offered_is_still_there(tmp_path):
    released = gzip.decompress((HERE.parent / "fixtures/surface-1.txt.gz").read_bytes()).decode().splitlines()
    home = {"HOME": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path / "config")}
    now = sh('"$@"', sys.executable, "-P", HERE / "surface.py", tmp_path / "store", cwd=tmp_path, env=home)
    assert len(released) > 1000
    assert sorted(set(released) - set(now.stdout.splitlines())) == []
