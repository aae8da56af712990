"""The memory tool of Anthropic's API, kept in a store.

    tool = MemoryTool(store.as_actor("agent:claude"), "Memory/claude")
    client.beta.messages.tool_runner(..., tools=[tool])

Models know this tool's answers, so they have the wording of the SDK's own.
"""

import json
import posixpath
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Annotated, Any

from sharedosfs.api import Actor
from sharedosfs.errors import (
    AlreadyExists,
    Denied,
    IsAFolder,
    NotAFolder,
    NotFound,
    SharedOSError,
    how_to_install,
)
from sharedosfs.integrations._folder import Folder
from sharedosfs.policy.paths import StorePath, parse_path
from sharedosfs.store.records import FOLDER
from sharedosfs.text.lines import LINE_END, split_keeping_ends

try:
    from anthropic.lib.tools import BetaAbstractMemoryTool, ToolError
    from anthropic.types import beta
    from pydantic import Field, TypeAdapter, ValidationError
except ImportError as error:
    raise ImportError(f"MemoryTool needs an extra; {how_to_install('anthropic')}") from error

__all__ = ["MemoryTool"]

_TOP = "/memories"
_MAX_LINES = 999_999
_LISTED_LEVELS, _SNIPPET_CONTEXT = 2, 2
_FOLDER_SIZE = 4096
_NO_SUCH_PATH = "The path {} does not exist. Please provide a valid path."
_COMMAND: TypeAdapter[beta.BetaMemoryTool20250818Command] = TypeAdapter(
    Annotated[beta.BetaMemoryTool20250818Command, Field(discriminator="command")]
)
_COMPLAINTS = {
    NotFound: "no such file or directory",
    AlreadyExists: "already exists",
    IsAFolder: "not a regular file",
    NotAFolder: "not a directory",
}


class MemoryTool(BetaAbstractMemoryTool):
    """Shows `folder` to the model as /memories. The actor's grants decide each command."""

    def __init__(self, actor: Actor, folder: str = "Memory", **options: Any) -> None:
        """`options` are those of `BetaAbstractMemoryTool`."""
        super().__init__(**options)
        self._folder = Folder(actor, folder)

    def call(self, input: object) -> Any:
        """Run a command as the model sent it. The SDK does not check its fields."""
        try:
            return self.execute(_COMMAND.validate_python(input))
        except ValidationError as error:
            problem = error.errors()[0]
            field = f"`{problem['loc'][-1]}`: " if problem["loc"] else ""
            raise ToolError(f"The command is malformed. {field}{problem['msg']}") from None

    def view(self, command: beta.BetaMemoryTool20250818ViewCommand) -> str:
        with self._at(command.path, missing=_NO_SUCH_PATH) as path:
            if self._folder.kind(path) == FOLDER:
                lines = [f"{_size(_FOLDER_SIZE)}\t{command.path}", *self._listing(path, _LISTED_LEVELS)]
                return (
                    f"Here're the files and directories up to {_LISTED_LEVELS} levels deep in "
                    f"{command.path}, excluding hidden items:\n" + "\n".join(lines)
                )
            file = self._folder.open(path)
            lines = _shown_lines(file.text(keep_line_ends=True))
        if len(lines) > _MAX_LINES:
            raise ToolError(f"File {command.path} exceeds maximum line limit of {_MAX_LINES:,} lines.")
        shown = range(len(lines))
        if command.view_range and len(command.view_range) == 2:
            first, last = command.view_range
            shown = shown[max(first, 1) - 1 : None if last == -1 else last]
        file.shown(shown, len(lines))
        return f"Here's the content of {command.path} with line numbers:\n{_numbered(lines, shown)}"

    def create(self, command: beta.BetaMemoryTool20250818CreateCommand) -> str:
        with self._at(command.path) as path:
            self._folder.create(path, command.file_text)
        return f"File created successfully at: {command.path}"

    def str_replace(self, command: beta.BetaMemoryTool20250818StrReplaceCommand) -> str:
        old, snippet = command.old_str, ""

        def replace(text: str) -> str:
            nonlocal snippet
            if old not in text:
                raise ToolError(
                    f"No replacement was performed, old_str `{old}` did not appear verbatim in "
                    f"{command.path}."
                )
            if text.count(old) > 1:
                raise ToolError(
                    f"No replacement was performed. Multiple occurrences of old_str `{old}` in lines: "
                    f"{', '.join(map(str, _lines_of(old, text)))}. Please ensure it is unique"
                )
            changed, index = text.replace(old, command.new_str), next(_lines_of(old, text)) - 1
            lines = _shown_lines(changed)
            near = range(len(lines))[max(index - _SNIPPET_CONTEXT, 0) : index + _SNIPPET_CONTEXT + 1]
            snippet = _numbered(lines, near)
            return changed

        with self._at(command.path, missing=_NO_SUCH_PATH) as path:
            self._folder.rewrite(path, replace)
        return (
            "The memory file has been edited. Here is the snippet showing the change (with line numbers):\n"
            + snippet
        )

    def insert(self, command: beta.BetaMemoryTool20250818InsertCommand) -> str:
        def insert(text: str) -> str:
            lines = split_keeping_ends(text)
            if not 0 <= command.insert_line <= len(lines):
                raise ToolError(
                    f"Invalid `insert_line` parameter: {command.insert_line}. "
                    f"It should be within the range [0, {len(lines)}]."
                )
            lines = [line if line.endswith(("\n", "\r")) else f"{line}\n" for line in lines]
            added = command.insert_text.rstrip("\n")
            # As in the SDK's own tool, an empty line is not added at the end.
            if added or command.insert_line < len(lines) or not lines:
                lines.insert(command.insert_line, f"{added}\n")
            return "".join(lines)

        with self._at(command.path, missing=_NO_SUCH_PATH) as path:
            self._folder.rewrite(path, insert)
        return f"The file {command.path} has been edited."

    def delete(self, command: beta.BetaMemoryTool20250818DeleteCommand) -> str:
        with self._at(command.path, missing="The path {} does not exist") as path:
            self._folder.delete(path)
        return f"Successfully deleted {command.path}"

    def rename(self, command: beta.BetaMemoryTool20250818RenameCommand) -> str:
        with self._at(command.old_path) as source:
            if not source:
                raise ToolError(f"{_TOP} itself cannot be renamed")
            self._folder.require(source)
        with self._at(command.new_path) as target:
            if self._folder.kind(target):
                raise AlreadyExists(command.new_path)
            self._folder.move(source, target)
        return f"Successfully renamed {command.old_path} to {command.new_path}"

    def clear_all_memory(self) -> str:
        with self._at(_TOP) as top:
            for path, _ in self._folder.children(top):
                self._folder.delete(path)
        return "All memory cleared"

    def _listing(self, folder: StorePath, levels: int) -> Iterator[str]:
        for path, info in self._folder.children(folder):
            if path[-1].startswith("."):
                continue
            shown = "/".join((_TOP, *path))
            if info.kind != FOLDER:
                yield f"{'?' if info.size is None else _size(info.size)}\t{shown}"
                continue
            yield f"{_size(_FOLDER_SIZE)}\t{shown}/"
            if levels > 1:
                with suppress(Denied, NotFound):
                    yield from self._listing(path, levels - 1)

    @contextmanager
    def _at(self, named: str, missing: str | None = None) -> Iterator[StorePath]:
        """Yields the path in the folder, and turns the store's errors there into the tool's."""
        path: StorePath = ()
        try:
            path = _path(named)
            yield path
        except SharedOSError as error:
            kind = type(error)
            if kind is NotFound and self._folder.is_below_a_file(path):
                kind = NotAFolder
            if missing and (kind is NotFound or (kind is NotAFolder and missing == _NO_SUCH_PATH)):
                raise ToolError(missing.format(named)) from error
            if kind in _COMPLAINTS:
                raise _complaint(_COMPLAINTS[kind], named) from error
            raise ToolError(str(error)) from error


def _path(named: str) -> StorePath:
    if named != _TOP and not named.startswith(f"{_TOP}/"):
        raise ToolError(f"Path must start with {_TOP}, got: {named}")
    normal = posixpath.normpath(named.removeprefix(_TOP).lstrip("/"))
    if normal.partition("/")[0] == "..":
        raise _complaint("path leads outside the root", named)
    return parse_path(normal)


def _complaint(words: str, named: str) -> ToolError:
    return ToolError(
        f"memory: {words}: {json.dumps(named.removeprefix(_TOP).lstrip('/'), ensure_ascii=False)}"
    )


def _lines_of(wanted: str, text: str) -> Iterator[int]:
    """The number of the line on which each occurrence starts."""
    ends, start = [end.end() for end in LINE_END.finditer(text)], text.find(wanted)
    while start >= 0:
        yield bisect_right(ends, start) + 1
        start = text.find(wanted, start + 1)


def _shown_lines(text: str) -> list[str]:
    """Each keeps its CR, since `str_replace` matches verbatim."""
    lines = [line.removesuffix("\n") for line in split_keeping_ends(text)]
    return [*lines, ""] if not text or text.endswith(("\n", "\r")) else lines


def _numbered(lines: Sequence[str], indexes: range) -> str:
    return "\n".join(f"{index + 1:6}\t{lines[index]}" for index in indexes)


def _size(size: float) -> str:
    unit = "B"
    for larger in "KMG":
        if size >= 1024:
            size, unit = size / 1024, larger
    return f"{size:.0f}{unit}" if size == int(size) else f"{size:.1f}{unit}"
