"""The text of mail: its main headers, its body, and the attachments that can be read."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from email import message_from_bytes
from email.errors import HeaderParseError
from email.header import Header, decode_header
from email.message import Message
from email.utils import parsedate_to_datetime

from sharedosfs.text.decoding import UnreadableError, decode, is_media, mark_of
from sharedosfs.text.formats.structured import Page

_HEADERS = ("Subject", "From", "To", "Cc", "Date")
_LONGEST_HEADER = 20_000
_MAX_ATTACHMENTS = 50  # Each PDF or office document takes a process.
_MESSAGE_START = re.compile(rb"^From \S+ .{0,40}\d\d:\d\d.{0,40}\n", re.MULTILINE)  # In a mailbox.

#: Gives the text of an attachment, from its name and content.
AttachmentReader = Callable[[str, bytes], str]


class Mail:
    """One message, or a mailbox of them."""

    def __init__(self, content: bytes, read_attachment: AttachmentReader) -> None:
        self._read_attachment = read_attachment
        self._attachments_read = 0
        self.left_out: list[str] = []  # Attachments, each with the reason.
        if mark_of(content):  # Saved again by an editor.
            content = decode(content).encode()
        sources = _MESSAGE_START.split(content) if content.startswith(b"From ") else [content]
        # The newer `email.policy.default` takes minutes over some malformed addresses, and fails on others.
        messages = [message_from_bytes(source) for source in sources if source]
        first = messages[0] if len(messages) == 1 else Message()
        self.subject = _header_text(first.get("Subject", ""))
        self.day: int | None = None
        with suppress(ValueError, OverflowError):
            self.day = parsedate_to_datetime(_header_text(first.get("Date", ""))).toordinal()
        self.text = _readable("\n".join(piece for message in messages for piece in self._pieces(message)))

    def _pieces(self, part: Message) -> Iterator[str]:
        yield from (f"{name}: {_header_text(part[name])}" for name in _HEADERS if name in part)
        if not part.is_multipart():
            yield "\n" + self._text_of(part)
            return
        children = [child for child in part.get_payload() if isinstance(child, Message)]
        if part.get_content_subtype() == "alternative":
            # They say the same, but the plain one is often a stub.
            versions = [list(self._pieces(child)) for child in children]
            yield from max(versions, key=lambda pieces: len(" ".join(pieces).split()), default=[])
        else:
            for child in children:
                yield from self._pieces(child)

    def _text_of(self, part: Message) -> str:
        name, content = _header_text(part.get_filename() or ""), part.get_payload(decode=True)
        assert isinstance(content, bytes)
        try:
            if part.get_content_maintype() == "text":
                text = _decoded(content, part.get_content_charset())
                text = Page(text).text if part.get_content_subtype() == "html" else text
            elif is_media(name) or part.get_content_maintype() in ("image", "audio", "video"):
                text = ""
            elif self._attachments_read == _MAX_ATTACHMENTS:
                raise UnreadableError(f"only {_MAX_ATTACHMENTS} attachments are read")
            else:
                self._attachments_read += 1
                text = self._read_attachment(name or f"attachment.{part.get_content_subtype()}", content)
        except UnreadableError as error:
            self.left_out.append(f"{name or part.get_content_type()} ({error})")
            text = ""
        return f"{name}\n{text}" if name else text


def _header_text(value: str | Header) -> str:
    """A header on one line, with its encoded words decoded."""
    try:
        pieces = decode_header(value[:_LONGEST_HEADER] if isinstance(value, str) else value)
        text = "".join(each if isinstance(each, str) else _decoded(each, charset) for each, charset in pieces)
    except (HeaderParseError, UnreadableError):
        text = str(value)
    return _readable(" ".join(text.split()))


def _decoded(content: bytes, charset: str | None) -> str:
    try:
        return decode(content.decode(charset or "utf-8").encode())
    except (LookupError, ValueError):  # Mailers often declare the wrong one.
        return decode(content)


def _readable(text: str) -> str:
    return text.encode(errors="replace").decode()
