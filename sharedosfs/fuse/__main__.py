"""A mount's own process. It prints `ready` once it serves, or else one message on stderr."""

import argparse
import json
import os
import sys
from pathlib import Path

from sharedosfs.errors import SharedOSError
from sharedosfs.fuse.options import MountOptions, parse_options
from sharedosfs.fuse.process.launch import READY
from sharedosfs.fuse.process.startup import serve
from sharedosfs.policy.addresses import Address
from sharedosfs.store.settings import STATE_FOLDER

_LONGEST_LOG = 1 << 20


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m sharedosfs.fuse")
    parser.add_argument("store")
    parser.add_argument("mount_point")
    parser.add_argument("options", nargs="?", default="")
    parser.add_argument("--lifeline", type=int, help="a pipe whose end unmounts")
    parser.add_argument("--sandboxed", action="store_true", help="the mount's user cannot reach the store")
    parser.add_argument(
        "--detached", help="parsed options as JSON; later messages go to the store's mount.log"
    )
    arguments = parser.parse_args()

    def ready() -> None:
        if arguments.detached:
            _log_to(Path(arguments.store, STATE_FOLDER, "mount.log"))
        print(READY, flush=True)
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())

    try:
        if arguments.detached:
            actor, *others = json.loads(arguments.detached)
            options = MountOptions(Address(*actor), *others)
        else:
            options = parse_options(arguments.options)
        serve(
            arguments.store,
            arguments.mount_point,
            options,
            ready,
            lifeline=arguments.lifeline,
            sandboxed=arguments.sandboxed,
        )
    except SharedOSError as error:
        print(error, file=sys.stderr)
        return error.exit_status
    return 0


def _log_to(log: Path) -> None:
    if log.exists() and log.stat().st_size > _LONGEST_LOG:
        log.replace(log.with_suffix(".old"))
    with log.open("a") as file:
        os.dup2(file.fileno(), sys.stderr.fileno())


sys.exit(main())
