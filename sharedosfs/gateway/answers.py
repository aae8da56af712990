"""What searches, greps and links answer, as data and as text."""

from typing import Any, Generic, NamedTuple, NotRequired, Self, TypedDict, TypeVar

from sharedosfs.policy.paths import printable

_Result = TypeVar("_Result")


class Passage(TypedDict):
    heading: str
    line: int
    endLine: int
    #: Only in a PDF.
    page: NotRequired[int]
    snippet: str


class SearchResult(Passage):
    """A file, with its best passage."""

    path: str
    id: str
    revision: int
    author: str
    modified: str
    score: float
    more: list[Passage]


class CommitResult(TypedDict):
    repository: str
    commit: str
    author: str
    date: str
    score: float
    message: str


class Link(TypedDict):
    #: The file at the other end. None, like its id and revision, if the link is unresolved.
    path: str | None
    id: str | None
    revision: int | None
    line: int
    #: As the note spells it.
    target: str


class GrepMatch(TypedDict):
    path: str
    id: str
    revision: int
    line: int
    text: str
    before: list[str]
    after: list[str]


class _RankedFields(NamedTuple, Generic[_Result]):
    query: str
    mode: str
    pending: int
    results: list[_Result]
    #: Why the mode is not the one asked for.
    notice: str = ""


class _Ranked(_RankedFields[_Result]):
    #: The query's words, if they were corrected. This is no field of the tuple, which programs may unpack.
    searched_for = ""

    def corrected_to(self, words: str) -> Self:
        self.searched_for = words
        return self

    def to_json(self) -> dict[str, Any]:
        answer = {"query": self.query, "mode": self.mode, "pending": self.pending, "results": self.results}
        remarks = {"notice": self.notice, "searchedFor": self.searched_for}
        return answer | {key: remark for key, remark in remarks.items() if remark}

    def to_text(self) -> str:
        lines = [printable(self._line(result)) for result in self.results]
        summary = f"# mode: {self.mode}, hits: {len(lines)}, pending: {self.pending}"
        correction = self.searched_for and f"searched for: {printable(self.searched_for)}"
        remarks = [
            remark for remark in ("" if lines else "nothing matched", correction, self.notice) if remark
        ]
        return "\n".join((*lines, summary + (f" ({'; '.join(remarks)})" if remarks else ""))) + "\n"

    def _line(self, result: _Result) -> str:
        raise NotImplementedError


class SearchAnswer(_Ranked[SearchResult]):
    def _line(self, result: SearchResult) -> str:
        page = f"page {result['page']}, " if "page" in result else ""
        passage = " ".join(result["snippet"].split())
        return f"{result['path']}:{result['line']}: {passage} [{page}revision {result['revision']}]"


class CommitsAnswer(_Ranked[CommitResult]):
    def _line(self, result: CommitResult) -> str:
        subject = result["message"].partition("\n")[0]
        credit = f"[{result['author']}, {result['date'][:10]}]"
        return f"{result['repository']}:{result['commit'][:12]}: {subject} {credit}"


class LinksAnswer(NamedTuple):
    path: str
    outgoing: list[Link]
    incoming: list[Link]
    pending: int

    def to_json(self) -> dict[str, Any]:
        return self._asdict()

    def to_text(self) -> str:
        lines = [
            f"{self.path}:{link['line']}: -> {link['path'] or link['target'] + ' (unresolved)'}"
            for link in self.outgoing
        ]
        lines += (f"{link['path']}:{link['line']}: -> {self.path}" for link in self.incoming)
        lines.append(
            f"# outgoing: {len(self.outgoing)}, incoming: {len(self.incoming)}, pending: {self.pending}"
        )
        return "\n".join(map(printable, lines)) + "\n"


class GrepAnswer(NamedTuple):
    pattern: str
    matches: list[GrepMatch]
    #: There are more matches, or more incomplete files, than these.
    truncated: bool
    #: Files that could not be read, or not to their end.
    incomplete: list[str]

    def to_json(self) -> dict[str, Any]:
        return self._asdict()

    def to_text(self) -> str:
        """As grep prints: `path:line:` before a match, and `path-line-` before its context."""
        shown: dict[tuple[str, int], str] = {}
        for match in self.matches:
            path, first = match["path"], match["line"] - len(match["before"])
            for number, text in enumerate((*match["before"], match["text"], *match["after"]), first):
                shown.setdefault((path, number), f"{path}-{number}- {text}")
            shown[path, match["line"]] = f"{path}:{match['line']}: {match['text']}"
        summary = f"# matches: {len(self.matches)}, files: {len({match['path'] for match in self.matches})}"
        lines = [*shown.values(), *(f"# not read to its end: {path}" for path in self.incomplete)]
        lines.append(
            f"{summary} (truncated: there are more; narrow the pattern or the folder)"
            if self.truncated
            else summary
        )
        return "".join("\t".join(map(printable, line.split("\t"))) + "\n" for line in lines)
