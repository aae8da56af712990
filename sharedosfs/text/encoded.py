"""Taking encoded data, such as an embedded image, out of a text. It holds no words to find."""

import re
import string

_SHORTEST_RUN = 60
_BASE64 = string.ascii_letters + string.digits + "+/"
_RUNS = bytes(ord("x") if chr(byte) in _BASE64 else ord(" ") for byte in range(256))
_DATA_ADDRESS = re.compile(r"(?<=data:)[\w+./;=-]{1,100},[^\s\"'<>()\[\]]{40,}")
# One long run, or the wrapped lines of one. JSON writes a line end as "\n", and may write "/" as "\/".
_ENCODED = re.compile(
    rf"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{{{_SHORTEST_RUN},}}+"
    rf"(?:(?:\s{{1,20}}|\\n)(?:[A-Za-z0-9+/]{{{_SHORTEST_RUN},}}+|[A-Za-z0-9+/]++(?==+(?!\S))))*+=*"
)
_SHORTEST_DATA = 200  # A checksum or a key is shorter, and people do search for those.
_DRAWING = re.compile(r"^(#{1,2} Drawing\n+```(?:compressed-)?json\n)([^`]*+)", re.MULTILINE)


def without_encoded_data(text: str) -> str:
    """Every remaining word stays on its line."""
    if "excalidraw-plugin" in text[:1000]:
        text = _DRAWING.sub(lambda match: match[1] + _line_ends(match[2]), text)
    if "data:" in text:
        text = _DATA_ADDRESS.sub("", text)
    if b"x" * _SHORTEST_RUN in text.encode().translate(_RUNS):  # Many times quicker than the pattern.
        text = _ENCODED.sub(lambda run: _line_ends(run[0]) if _is_data(run[0]) else run[0], text)
    return text


def _is_data(run: str) -> bool:
    # Lists of checksums, long paths and gene sequences use the same characters, but seldom both cases.
    if len(run) < _SHORTEST_DATA or run.isupper():
        return False
    sample = run[:2000]
    return len(list(filter(str.isupper, sample))) > len(sample) / 5


def _line_ends(text: str) -> str:
    return "\n" * text.count("\n")
