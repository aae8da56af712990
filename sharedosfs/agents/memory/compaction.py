"""Folding old daily logs into a digest that cites them."""

import os
import re
import select
import signal
import subprocess
import time
from contextlib import suppress
from datetime import date
from typing import Any, NamedTuple

from sharedosfs.agents.memory.repeats import cite, drop_repeats
from sharedosfs.errors import InvalidInput, SharedOSError
from sharedosfs.gateway.ops import digests, notes
from sharedosfs.gateway.ops.digests import Note
from sharedosfs.gateway.results import FileInfo
from sharedosfs.gateway.session.session import Session
from sharedosfs.gateway.view import View
from sharedosfs.platform.files import memory_file
from sharedosfs.policy.paths import StorePath, format_path, show_path

DIGEST_NAME = "digest.md"
MAX_SUMMARY_BYTES = 4 << 20
_FRAMING = re.compile(r"## Summary of [-0-9]+ to [-0-9]+|Sources:|```(yaml)?|~~~")


class Compacted(NamedTuple):
    digest: FileInfo | None
    #: Each log that was folded, with its revision.
    sources: list[tuple[str, int]]
    deleted: bool
    #: What the digest gained.
    text: str

    def to_json(self) -> dict[str, Any]:
        sources = [{"path": path, "revision": revision} for path, revision in self.sources]
        return {**self._asdict(), "digest": self.digest and self.digest.to_json(), "sources": sources}


def compact(
    session: Session,
    folder: StorePath,
    before: date,
    *,
    into: StorePath | None = None,
    command: str | None = None,
    timeout: float = 300,
    delete: bool = False,
    dry_run: bool = False,
) -> Compacted:
    """Fold the logs in and below `folder` whose day is earlier than `before`."""
    if not folder and not into:
        raise InvalidInput("name a folder of daily logs, or say with --into where the digest goes")
    digest = into or (*folder, DIGEST_NAME)
    view = View(session)
    view.refresh()
    if not view.may("list", folder):
        view.refuse("list", folder)
    found = [entry.path for entry in notes.known_files(session, folder)]
    if folder in found:
        raise InvalidInput(f"{show_path(folder)} is a file; name the folder that holds the daily logs")
    dated = sorted((day, path) for path in found if (day := notes.day_of(path)) and day < before)
    sources = [path for _, path in dated if path != digest]
    folded: list[Note] = []
    added = ""

    def compose(so_far: str, logs: list[Note]) -> str:
        nonlocal added
        # Anyone who can add to the digest could forge a citation, so none is trusted before a delete.
        cited = set() if delete else {line.lstrip("#- ") for line in so_far.split("\n")}
        folded.extend(log for log in logs if cite(log) not in cited)
        if folded:
            text = _summarise(folded, command, timeout) if command else drop_repeats(so_far, folded)
            added = ("\n" if so_far.endswith("\n") else "\n\n" if so_far else "") + text
        return added

    def is_framing(line: str) -> bool:
        return _FRAMING.fullmatch(line) is not None or any(line.lstrip("#- ") == cite(log) for log in folded)

    info = None
    if sources:
        info = digests.add_to_digest(
            session, sources, digest, compose, delete=delete, dry_run=dry_run, is_framing=is_framing
        )
    cites = [(format_path(log.path), log.revision) for log in folded]
    return Compacted(info, cites, delete and bool(folded) and not dry_run, added)


def _summarise(logs: list[Note], command: str, timeout: float) -> str:
    given = "\n".join(f"## {cite(log)}\n{log.text.rstrip()}\n" for log in logs)
    summary = notes.as_text(_pipe_through(command, given.encode(), timeout), ("the summary",)).strip()
    if not summary:
        raise SharedOSError("the --with command printed nothing, so nothing was changed")
    days = [notes.day_of(log.path) for log in logs]
    cites = "".join(f"- {cite(log)}\n" for log in logs)
    return f"## Summary of {days[0]} to {days[-1]}\n\n{summary}\n\nSources:\n{cites}"


def _pipe_through(command: str, given: bytes, timeout: float) -> bytes:
    def failed(how: str) -> SharedOSError:
        return SharedOSError(f"the --with command {how}, so nothing was changed")

    deadline, output = time.monotonic() + timeout, bytearray()
    with open(memory_file("logs"), "w+b") as source:
        source.write(given)
        source.seek(0)
        with subprocess.Popen(
            command, shell=True, stdin=source, stdout=subprocess.PIPE, start_new_session=True
        ) as process:
            assert process.stdout
            pipe = process.stdout.fileno()
            try:
                while select.select([pipe], [], [], max(deadline - time.monotonic(), 0))[0]:
                    if not (piece := os.read(pipe, 1 << 16)):
                        break
                    output += piece
                    if len(output) > MAX_SUMMARY_BYTES:
                        raise failed(f"printed more than {MAX_SUMMARY_BYTES >> 20} MiB")
                else:
                    raise subprocess.TimeoutExpired(command, timeout)
                if status := process.wait(max(deadline - time.monotonic(), 0)):
                    raise failed(f"failed with status {status}")
            except subprocess.TimeoutExpired:
                raise failed(f"did not finish within {timeout:g} seconds (see --timeout)") from None
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    return bytes(output)
