"""The recipe of docs/sandbox.md: a container is handed a mount, and nothing else of the store."""

import shutil

from tests.sandbox.rig import SECRET
from tests.world import require, sh


def test_grants_bind_a_container_that_is_given_only_a_mount(local_world, tmp_path):
    require(shutil.which("podman"), "needs podman")
    local_world.put("Wiki/garden.md", "The marmot eats the lettuce.\n")
    local_world.put("Wiki/Diary/a.md", f"The marmot: {SECRET}\n")
    local_world.grant("agent:scout", "Wiki", "editor", exclude=["Wiki/Diary"])
    mount = local_world.mount("agent:scout").path
    # An image of this machine's own programs, so that none is fetched.
    (image := tmp_path / "image").mkdir()
    sh('mkdir usr etc && for name in bin lib lib64; do ln -s "usr/$name" "$name"; done', cwd=image)
    podman = [
        "podman",
        "--runtime=runc",
        "--cgroup-manager=cgroupfs",
        "--root",
        tmp_path / "podman",
        "--storage-driver=vfs",
        "--events-backend=none",
    ]
    options = ["--rm", "--network=none", "--volume=/usr:/usr:ro"]
    options += ["--ulimit=nofile=1024:1024", "--ulimit=nproc=4096:4096"]
    script = f"grep -r marmot /notes; cat {local_world.plain('Wiki/Diary/a.md')}; echo a > /notes/Wiki/new.md"
    done = sh(
        '"$@"', *podman, "run", *options, f"--volume={mount}:/notes", "--rootfs", image, "sh", "-c", script
    )
    assert done.stdout == "/notes/Wiki/garden.md:The marmot eats the lettuce.\n"
    assert local_world.stat("Wiki/new.md").author == "agent:scout"
