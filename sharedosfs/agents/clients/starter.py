"""Becomes a client, with all that it needs to know of the notes.

`launch` runs this module inside the sandbox. What it writes then lands in the actor's own home, and no link
that the agent has left there can lead it out.
"""

import json
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from sharedosfs.agents.clients.client import Setup
from sharedosfs.agents.clients.known import find_client
from sharedosfs.agents.sandbox.relay import ROOT
from sharedosfs.errors import SharedOSError

#: The `Setup`, as the sandbox has it.
SETUP_FILE = ROOT.with_name("setup.json")
_CANNOT_RUN = 126


def command(arguments: Sequence[str]) -> list[str]:
    return [sys.executable, "-P", "-m", "sharedosfs.agents.clients.starter", *arguments]


def start(setup: Setup, arguments: Sequence[str]) -> NoReturn:
    """Replace this process with the client."""
    client = find_client(setup.client)
    assert client.prepare
    arguments = client.prepare(setup, arguments)
    # Python ignores these, and the client would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execvp(client.program, [client.program, *arguments])


if __name__ == "__main__":
    try:
        start(Setup(**json.loads(SETUP_FILE.read_bytes())), sys.argv[1:])
    except (OSError, ValueError, SharedOSError) as error:
        print(f"mountctl: cannot start the client in the sandbox: {error}", file=sys.stderr)
        sys.exit(_CANNOT_RUN)
