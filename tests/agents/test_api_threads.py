"""The Python API from many threads, and actors that end."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import sharedosfs
from tests.world import require

THREADS = 8


def test_many_threads_get_actors_at_once_and_lose_no_line(world):
    world.put("Memory/log.md", "")
    for number in range(THREADS):
        world.grant(f"agent:a{number}", "Memory", "editor")
    together = threading.Barrier(THREADS)

    def work(number):
        together.wait()
        with store.as_actor(f"agent:a{number}") as actor:
            for line in range(5):
                actor.append("Memory/log.md", f"{number} {line}\n")
            actor.read("Memory/log.md")

    with sharedosfs.Store(world.store.folder) as store:
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(work, range(THREADS)))
        # Closing an actor has stored its read, though the store is still open.
        readers = {record.actor for record in world.audit() if record.action == "read"}
        assert readers == {f"agent:a{number}" for number in range(THREADS)}
    assert sorted(world.read("Memory/log.md").splitlines()) == [
        f"{n} {m}" for n in range(THREADS) for m in range(5)
    ]


def test_a_closed_actor_refuses_and_leaves_the_others_working(local_world):
    with sharedosfs.Store(local_world.store.folder) as store:
        closed, other = store.as_actor("human:owner"), store.as_actor("human:owner")
        closed.close()
        closed.close()
        for call in (closed.list, closed.tools):
            with pytest.raises(sharedosfs.Unavailable, match="closed"):
                call()
        assert len(other.list()) == 4
    other.close()


def test_root_is_refused_another_users_store(local_world):
    require(os.geteuid() == 0, "needs root")
    os.chown(local_world.store.state, 4242, 4242)
    with pytest.raises(sharedosfs.SharedOSError, match="belongs to user 4242"):
        sharedosfs.Store(local_world.store.folder)
