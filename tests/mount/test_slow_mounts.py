"""A mount on a busy machine, where others' changes land between a request and its answer."""

import errno
import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.world import eventually

pytestmark = pytest.mark.keywords_only

SLOW = """
import runpy, sys, trio
from sharedosfs.fuse.requests import attributes, contents

def slowly(answer):
    async def slow(*arguments):
        await trio.sleep(0.01)
        result = await answer(*arguments)
        await trio.sleep(0.01)
        return result
    return slow

contents.open_file = slowly(contents.open_file)
attributes.get_attributes = slowly(attributes.get_attributes)
sys.argv = sys.argv[3:]
runpy.run_module("sharedosfs.fuse", run_name="__main__")
"""


@pytest.fixture
def slow(world):
    world.put("Wiki/f", version(0))
    return world.mount(options="guard=off", prefix=(sys.executable, "-c", SLOW)) / "Wiki/f"


@contextmanager
def again_and_again(work):
    """Yields the numbers of the rounds that have finished."""
    finished, stop = [0], threading.Event()

    def repeat():
        for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count(1)):
            work(number)
            finished.append(number)

    with ThreadPoolExecutor() as pool:
        repeating = pool.submit(repeat)
        try:
            yield finished
        finally:
            stop.set()
    repeating.result()


def version(number):
    return f"{number}:".encode() * (1 + number * 1237 % 3000)


def append(path, number):
    with path.open("ab") as file:
        file.write(version(number))


def read(path, mode):
    """None where an open to write is refused, since a save landed before it could claim the file."""
    try:
        file = path.open(mode, buffering=0)
    except OSError as error:
        assert (mode, error.errno) == ("r+b", errno.ESTALE)
        return None
    with file:
        return b"".join(iter(lambda: file.read(4096), b""))


@pytest.mark.parametrize("mode", ["rb", "r+b"])
def test_a_file_that_is_replaced_meanwhile_is_read_whole_and_no_older_than_its_open(world, slow, mode):
    fast = world.mount(options="guard=off") / "Wiki/f"
    with again_and_again(lambda number: fast.write_bytes(version(number))) as saved:
        for _ in range(10):
            oldest, found = saved[-1], eventually(lambda: read(slow, mode))
            number = int(found.partition(b":")[0])
            assert found == version(number)
            assert number >= oldest


def test_a_reader_keeps_its_revision_when_another_opens_the_file_to_write(world, slow):
    fast = world.mount(options="guard=off") / "Wiki/f"
    with (
        again_and_again(lambda number: fast.write_bytes(version(number))),
        again_and_again(lambda _: read(slow, "r+b")),
    ):
        for _ in range(10):
            found = read(slow, "rb")
            assert found == version(int(found.partition(b":")[0]))


@pytest.mark.parametrize("where", ["elsewhere", "here"])
def test_a_read_has_every_append_that_finished_before_it(world, slow, where):
    log = slow if where == "here" else world.mount() / "Wiki/f"
    with (
        slow.open("rb", buffering=0) as file,
        again_and_again(lambda number: append(log, number)) as appended,
    ):
        found, last = b"", 0
        for _ in range(10):
            last = eventually(lambda last=last: appended[-1] > last and appended[-1])
            found += file.read(10_000_000)
            assert found.startswith(b"".join(map(version, range(last + 1))))
