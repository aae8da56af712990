"""A note as HTML, with its lines' authors in the margin.

A note's own HTML stays text, and an address outside the store is shown but never linked or fetched.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from markupsafe import Markup

from sharedosfs.admin.review import BlameLine
from sharedosfs.console.pages import friendly_name, hue_of, url
from sharedosfs.policy.paths import StorePath
from sharedosfs.text.decoding import suffix_of
from sharedosfs.text.formats.frontmatter import split_frontmatter
from sharedosfs.text.invisible import reveal
from sharedosfs.text.links import WIKILINK, local_target, wikilink_target

#: No SVG, which can hold scripts.
IMAGE_TYPES = {
    **{suffix: f"image/{suffix}" for suffix in ("avif", "bmp", "gif", "jpeg", "png", "webp")},
    "jpg": "image/jpeg",
}
_TASK = re.compile(r"\[([ xX])\] ")


def render_note(path: StorePath, lines: Sequence[BlameLine]) -> Markup:
    text = "".join(reveal(line["text"]) + "\n" for line in lines)
    _, body_start = split_frontmatter(text)
    head = text[:body_start].split("\n")[:-1]
    note = _Note(path, lines)
    html = Markup('<pre class="properties">{}</pre>').format(note.signed_code(head[1:-1], 1)) if head else ""
    # Blank lines stand in for the frontmatter, so that the parser's line numbers are the file's.
    tokens = _parser().parse("\n" * len(head) + text[body_start:])
    return Markup(html) + Markup(_Renderer().render(tokens, _parser().options, {"note": note}))


@dataclass
class _Note:
    path: StorePath
    lines: Sequence[BlameLine]
    #: Who was last named in the margin, and whether their lines were accepted.
    _signed: tuple[str, bool] | None = None

    def signature(self, first: int, stop: int) -> Markup:
        """For lines that show as one. Nothing, if they go on from the last that were signed."""
        lines = self.lines[first:stop]
        authors = list(dict.fromkeys(line["author"] for line in lines))
        signed = (", ".join(map(friendly_name, authors)), all(line["accepted"] for line in lines))
        if not lines or signed == self._signed:
            return Markup()
        self._signed = names, is_accepted = signed
        return Markup('<span class="signature {}{}" title="{}">{}</span>').format(
            hue_of(authors[-1]),
            "" if is_accepted else " unaccepted",
            names + ("" if is_accepted else ", not yet accepted"),
            names.replace("agent:", ""),
        )

    def signed_code(self, texts: Sequence[str], first: int) -> Markup:
        return Markup("\n").join(self.signature(n, n + 1) + text for n, text in enumerate(texts, first))

    def link(self, target: str, label: str) -> Markup:
        address = (
            url("/notes/linked", path=self.path, target=target) if target else url("/notes", path=self.path)
        )
        return Markup('<a href="{}">{}</a>').format(address, label)

    def embed(self, target: str, label: str) -> Markup:
        if suffix_of(target) not in IMAGE_TYPES:
            return self.link(target, label or target)
        address = url("/notes/image", path=self.path, target=target)
        return Markup('<img data-image="{}" alt="{}">').format(address, label or target)


class _Renderer(RendererHTML):
    """Each public method renders the token of its name. It serves one note."""

    def render(self, tokens: Sequence[Token], options: Any, env: Any) -> str:
        for token in tokens:
            # The policy allows no style attribute.
            if alignment := str(token.attrs.pop("style", "")):
                token.attrs["class"] = alignment.replace("text-align:", "align-")
            if token.type == "inline" and token.map and token.children:
                token.children = _signed(token.children, *token.map)
        return super().render(tokens, options, env)

    def signature(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        return str(env["note"].signature(*tokens[idx].meta["lines"]))

    def fence(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        token = tokens[idx]
        first = (token.map or [0])[0] + (1 if token.type == "fence" else 0)
        code = env["note"].signed_code(token.content.removesuffix("\n").split("\n"), first)
        return str(Markup("<pre><code>{}</code></pre>\n").format(code))

    code_block = fence

    def wikilink(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        token, note = tokens[idx], env["note"]
        show = note.embed if token.markup == "!" else note.link
        return str(show(wikilink_target(token.content), token.content.rpartition("|")[2]))

    def link_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        address = str(tokens[idx].attrs["href"])
        if target := local_target(address):
            env["link_end"] = "</a>"
            return str(
                Markup('<a href="{}">').format(url("/notes/linked", path=env["note"].path, target=target))
            )
        is_own_label = tokens[idx].markup == "autolink" or not address
        shown = "" if is_own_label else Markup(' <span class="address">{}</span>').format(address)
        env["link_end"] = f"</span>{shown}"
        return '<span class="elsewhere">'

    def link_close(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        return str(env["link_end"])

    def image(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        address, label = str(tokens[idx].attrs["src"]), tokens[idx].content
        if target := local_target(address):
            return str(env["note"].embed(target, label))
        shown = Markup('<span class="unfetched">Image not fetched: {} <span class="address">{}</span></span>')
        return str(shown.format(label, address[:200]))


def _signed(children: list[Token], first: int, stop: int) -> list[Token]:
    """A paragraph's tokens, with a signature at the start of each line."""

    def signature(*lines: int) -> Token:
        return Token("signature", "", 0, meta={"lines": lines})

    if children[0].type == "text" and (task := _TASK.match(children[0].content)):
        children[0].content = ("☐ " if task[1] == " " else "☑ ") + children[0].content[task.end() :]
    breaks = [child for child in children if child.type in ("softbreak", "hardbreak")]
    if len(breaks) != stop - first - 1:
        # Some lines run together, as in a code span, so all their authors are named at once.
        return [signature(first, stop), *children]
    signed, line = [signature(first, first + 1)], first
    for child in children:
        signed.append(child)
        if child.type in ("softbreak", "hardbreak"):
            line += 1
            signed.append(signature(line, line + 1))
    return signed


@cache
def _parser() -> MarkdownIt:
    # A reference's definition would vanish from the page, and an entity could spell an invisible character.
    parser = MarkdownIt("js-default", {"html": False, "breaks": True}).disable(["reference", "entity"])
    parser.inline.ruler.before("link", "wikilink", _wikilink_rule)
    return parser


def _wikilink_rule(state: StateInline, silent: bool) -> bool:
    match = WIKILINK.match(state.src, state.pos, state.posMax)
    if match is None:
        return False
    if not silent:
        token = state.push("wikilink", "", 0)
        token.content, token.markup = match[1], "!" if match[0].startswith("!") else ""
    state.pos = match.end()
    return True
