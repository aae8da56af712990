import os

import pytest

from tests.world import require, sh


@pytest.fixture
def small_disk(tmp_path):
    """Makes a tmpfs of a size such as `4m`."""
    require(os.geteuid() == 0, "mounting a tmpfs needs root")
    folder = tmp_path / "disk"

    def make(size):
        sh('mkdir "$1" && mount -t tmpfs -o "size=$2" tmpfs "$1"', folder, size)
        return folder

    yield make
    sh('umount -l "$1"', folder, check=False)
