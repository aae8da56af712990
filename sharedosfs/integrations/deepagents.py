"""A file backend for LangChain's Deep Agents, kept in a store.

    agent = create_deep_agent(model, backend=Backend(store.as_actor("agent:deep")))

Its answers have the form and wording of the framework's `FilesystemBackend`.
"""

import base64
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import accumulate

from sharedosfs.api import Actor
from sharedosfs.errors import (
    Denied,
    InvalidInput,
    IsAFolder,
    NotAFolder,
    NotFound,
    SharedOSError,
    how_to_install,
)
from sharedosfs.gateway.results import FileInfo
from sharedosfs.integrations._folder import Folder
from sharedosfs.policy.paths import StorePath, parse_path
from sharedosfs.store.records import FILE, FOLDER
from sharedosfs.text.decoding import suffix_of
from sharedosfs.text.lines import LINE_END

try:
    from deepagents.backends import protocol, utils
except ImportError as error:
    raise ImportError(f"Backend needs an extra; {how_to_install('deepagents')}") from error

__all__ = ["Backend"]

# The framework hands these to a model as base64.
_MEDIA_SUFFIXES = frozenset(
    """3gpp aac aiff avi flac flv gif heic heif jpeg jpg mkv mov mp3 mp4 mpeg mpg ogg pdf png ppt pptx wav
    webm webp wmv""".split()  # noqa: SIM905
)
_CHARACTERS_PER_TOKEN = 4
# The framework adds these to a page, and then cuts it without telling the backend.
_LINE_NUMBER_CHARACTERS, _NOTICE_CHARACTERS = 16, 1000
_ERROR_CODES = {
    NotFound: protocol.FILE_NOT_FOUND,
    Denied: protocol.PERMISSION_DENIED,
    IsAFolder: protocol.IS_DIRECTORY,
    NotAFolder: protocol.INVALID_PATH,
    InvalidInput: protocol.INVALID_PATH,
}


class _NoMatch(Exception):
    """An edit's text is not in the file exactly once. The message is the framework's."""


class Backend(protocol.BackendProtocol):
    """Shows `folder` to the agent as /. The actor's grants decide each call; errors are returned."""

    def __init__(
        self, actor: Actor, folder: str = "/", *, token_limit: int = utils.TOOL_RESULT_TOKEN_LIMIT
    ) -> None:
        """`token_limit` is the middleware's `tool_token_limit_before_evict`, if you have lowered that."""
        self._page_characters = token_limit * _CHARACTERS_PER_TOKEN - _NOTICE_CHARACTERS
        self._folder = Folder(actor, folder)

    def ls(self, path: str) -> protocol.LsResult:
        try:
            entries = [_info(*child) for child in self._folder.children(parse_path(path))]
        except NotFound:
            return protocol.LsResult(error=f"Path '{path}': path_not_found")
        except NotAFolder:
            return protocol.LsResult(error=f"Path '{path}': not_a_directory")
        except SharedOSError as error:
            return protocol.LsResult(error=f"Cannot list '{path}': {error}")
        return protocol.LsResult(entries=sorted(entries, key=lambda entry: entry["path"]))

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> protocol.ReadResult:
        try:
            file = self._folder.open(parse_path(file_path))
            is_text = suffix_of(file_path) not in _MEDIA_SUFFIXES
            text = file.text() if is_text else base64.b64encode(file.content).decode()
        except (NotFound, IsAFolder):
            return protocol.ReadResult(error=f"File '{file_path}' not found")
        except SharedOSError as error:
            return protocol.ReadResult(error=f"Error reading file '{file_path}': {error}")
        if not (is_text and text.strip()):
            file.shown(range(1), 1)
            content, encoding = (utils.EMPTY_CONTENT_WARNING, "utf-8") if is_text else (text, "base64")
            return protocol.ReadResult(file_data=protocol.FileData(content=content, encoding=encoding))
        sizes = (
            len(line) + _LINE_NUMBER_CHARACTERS * (1 + len(line) // utils.MAX_LINE_LENGTH)
            for line in text.splitlines()[max(offset, 0) :][:limit]
        )
        fitting = sum(size <= self._page_characters for size in accumulate(sizes))
        data = protocol.FileData(content=text, encoding="utf-8")
        result = utils.slice_read_response(data, offset, min(limit, fitting or 1))
        if result.start_line and result.total_lines:
            # A line that no page holds is sent all the same, but does not count as seen.
            file.shown(range(result.start_line - 1, result.start_line - 1 + fitting), result.total_lines)
        return result

    def write(self, file_path: str, content: str) -> protocol.WriteResult:
        try:
            self._folder.write(parse_path(file_path), content)
        except SharedOSError as error:
            return protocol.WriteResult(error=f"Error writing file '{file_path}': {error}")
        return protocol.WriteResult(path=file_path)

    def edit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> protocol.EditResult:
        old, new, occurrences = LINE_END.sub("\n", old_string), LINE_END.sub("\n", new_string), 0

        def replace(text: str) -> str:
            nonlocal occurrences
            outcome = utils.perform_string_replacement(LINE_END.sub("\n", text), old, new, replace_all)
            if isinstance(outcome, str):
                raise _NoMatch(outcome)
            changed, occurrences = outcome
            return _replace_keeping_line_ends(text, old, new) if "\r" in text else changed

        try:
            self._folder.rewrite(parse_path(file_path), replace)
        except _NoMatch as error:
            return protocol.EditResult(error=str(error))
        except (NotFound, IsAFolder):
            return protocol.EditResult(error=f"Error: File '{file_path}' not found")
        except SharedOSError as error:
            return protocol.EditResult(error=f"Error editing file '{file_path}': {error}")
        return protocol.EditResult(path=file_path, occurrences=occurrences)

    def delete(self, file_path: str) -> protocol.DeleteResult:
        try:
            self._folder.delete(parse_path(file_path))
        except NotFound:
            return protocol.DeleteResult(error=f"Error: '{file_path}' not found")
        except SharedOSError as error:
            return protocol.DeleteResult(error=f"Error deleting '{file_path}': {error}")
        return protocol.DeleteResult(path=file_path)

    def glob(self, pattern: str, path: str | None = None) -> protocol.GlobResult:
        try:
            found = self._matching(utils.compile_grep_include_glob(pattern), parse_path(path or "/"))
            matches = [_info(*file) for file in found]
        except utils.InvalidGlobPatternError as error:
            return protocol.GlobResult(error=str(error))
        except (NotFound, NotAFolder):
            return protocol.GlobResult(matches=[])
        except SharedOSError as error:
            return protocol.GlobResult(error=f"Error globbing path '{path or '/'}': {error}", matches=[])
        return protocol.GlobResult(matches=sorted(matches, key=lambda match: match["path"]))

    def grep(
        self, pattern: str, path: str | None = None, glob: str | None = None, *, max_count: int | None = None
    ) -> protocol.GrepResult:
        try:
            wanted = utils.compile_grep_include_glob(glob) if glob else None
            matches, truncated = self._grep(pattern, parse_path(path or "/"), wanted)
        except utils.InvalidGlobPatternError as error:
            return protocol.GrepResult(error=str(error), matches=[])
        except NotFound:
            return protocol.GrepResult(matches=[])
        except SharedOSError as error:
            return protocol.GrepResult(error=f"Error searching path '{path or '/'}': {error}", matches=[])
        kept = matches[:max_count]
        return protocol.GrepResult(matches=kept, truncated=truncated or len(kept) < len(matches))

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[protocol.FileUploadResponse]:
        responses = []
        for path, content in files:
            responses.append(response := protocol.FileUploadResponse(path=path))
            try:
                self._folder.write(parse_path(path), content)
            except SharedOSError as error:
                response.error = self._error_code(error, path)
        return responses

    def download_files(self, paths: list[str]) -> list[protocol.FileDownloadResponse]:
        responses = []
        for path in paths:
            responses.append(response := protocol.FileDownloadResponse(path=path))
            try:
                file = self._folder.open(parse_path(path))
                file.shown(range(1), 1)
                response.content = file.content
            except SharedOSError as error:
                response.error = self._error_code(error, path)
        return responses

    def _matching(
        self, wanted: Callable[[str], bool], top: StorePath
    ) -> Iterator[tuple[StorePath, FileInfo]]:
        return ((path, info) for path, info in self._folder.files_below(top) if wanted(_from(top, path)))

    def _grep(
        self, text: str, top: StorePath, wanted: Callable[[str], bool] | None
    ) -> tuple[list[protocol.GrepMatch], bool]:
        """The matches, and whether there are more."""
        answers = [self._folder.grep(text, top)]
        if wanted and answers[0].truncated and self._folder.kind(top) != FILE:
            # Files that are not wanted may have used up the answer.
            answers = []
            for path, _ in self._matching(wanted, top):
                with suppress(Denied, NotFound):
                    answers.append(self._folder.grep(text, path))
        matches = [
            protocol.GrepMatch(path=_shown(path), line=match["line"], text=match["text"])
            for answer in answers
            for match in answer.matches
            for path in [self._folder.within(match["path"])]
            if wanted is None or wanted(_from(top, path))
        ]
        return matches, any(answer.truncated or answer.incomplete for answer in answers)

    def _error_code(self, error: SharedOSError, path: str) -> str:
        if isinstance(error, NotFound) and self._folder.is_below_a_file(parse_path(path)):
            return protocol.INVALID_PATH
        return next((code for kind, code in _ERROR_CODES.items() if isinstance(error, kind)), str(error))


def _shown(path: StorePath) -> str:
    return "/" + "/".join(path)


def _from(top: StorePath, path: StorePath) -> str:
    return "/".join(path[len(top) :] or path[-1:])


def _info(path: StorePath, info: FileInfo) -> protocol.FileInfo:
    if info.kind == FOLDER:
        described = protocol.FileInfo(path=f"{_shown(path)}/", is_dir=True, size=0)
    else:
        described = protocol.FileInfo(path=_shown(path), is_dir=False)
        if info.size is not None:
            described["size"] = info.size
    if info.modified:
        described["modified_at"] = (
            datetime.fromisoformat(info.modified).astimezone().replace(tzinfo=None).isoformat()
        )
    return described


def _replace_keeping_line_ends(text: str, old: str, new: str) -> str:
    """The framework's own backend would give the whole file Unix line ends."""
    any_end = r"(?:\r\n|\r(?!\n)|\n)"
    first_end = LINE_END.findall(text)[0]
    return re.sub(any_end.join(map(re.escape, old.split("\n"))), lambda _: new.replace("\n", first_end), text)
