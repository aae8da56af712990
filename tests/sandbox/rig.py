"""Runs shell scripts in a sandbox of the `home` fixture's store."""

import select
import subprocess
from contextlib import contextmanager

from tests.agents.clients import command_line, environment, mountctl

SECRET = "the-diary-says-walrus"
RUN = ("run", "--as", "agent:scout")


def write(file, text, mode=None):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    if mode:
        file.chmod(mode)
    return file


def inside(world, script, *options, cwd=None, **how):
    return mountctl(world, *RUN, *options, "--", "sh", "-c", script, cwd=cwd or world.folder / "work", **how)


@contextmanager
def started(line, **how):
    """The command has printed one line by the time this yields."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    # A suite that runs as a background job has SIGINT ignored, and the command would inherit that.
    with subprocess.Popen(["env", "--default-signal=INT", *line], text=True, **pipes, **how) as process:
        try:
            assert select.select([process.stdout], [], [], 60)[0], "the command did not start"
            process.first_line = process.stdout.readline()
            assert process.first_line, process.stderr.read()
            yield process
        finally:
            process.kill()


def running(world, script, *options, cwd=None):
    line = command_line(world, *RUN, *options, "--", "sh", "-c", script)
    return started(line, cwd=cwd or world.folder / "work", env=environment(world))
