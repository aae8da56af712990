"""`blame`: who wrote each line of a file."""

from typing import TypedDict

from sharedosfs.errors import InvalidInput, TooLarge
from sharedosfs.gateway import barriers
from sharedosfs.gateway.authorship.blame import lines_of
from sharedosfs.gateway.authorship.credits import blamed_lines
from sharedosfs.gateway.content import read_content
from sharedosfs.gateway.session.needs import old_content_needs
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath, format_path, show_path
from sharedosfs.policy.times import format_instant
from sharedosfs.text.decoding import UnreadableError
from sharedosfs.text.lines import MAX_DIFF_BYTES


class BlameLine(TypedDict):
    line: int
    text: str
    author: str
    #: The revision that wrote it, at the path that the file had then.
    revision: int
    time: str
    accepted: bool


def blame(session: Session, path: StorePath) -> list[BlameLine]:
    with session.call_needing(*old_content_needs(path)) as call:
        entry = call.entry = barriers.require_file(session, path)
        if entry.size > MAX_DIFF_BYTES:
            raise TooLarge(
                f"{show_path(path)} is too large to follow by lines (over {MAX_DIFF_BYTES >> 20} MiB)"
            )
        permit = next(each for each in call.permits if each.action == "read")
        try:
            lines = blamed_lines(session, entry, lines_of(read_content(session, permit, entry)))
        except UnreadableError:
            raise InvalidInput(f"{show_path(path)} is not text; `mountctl log` lists who saved it") from None
        call.disclose([format_path(path)])
    times = {
        time_ns: format_instant(time_ns // 1_000_000) for time_ns in {line.origin.time_ns for line in lines}
    }
    return [
        BlameLine(
            line=number,
            text=line.text,
            author=line.origin.author,
            revision=line.origin.revision,
            time=times[line.origin.time_ns],
            accepted=line.accepted,
        )
        for number, line in enumerate(lines, 1)
    ]
