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
from mdit_py_plugins.footnote import footnote_plugin
from mdit_py_plugins.tasklists import tasklists_plugin

from sharedosfs.admin.review import BlameLine
from sharedosfs.console.dialects import from_logseq, from_org
from sharedosfs.console.pages import friendly_name, hue_of, url
from sharedosfs.policy.paths import StorePath
from sharedosfs.text.decoding import suffix_of
from sharedosfs.text.formats.frontmatter import split_frontmatter
from sharedosfs.text.invisible import reveal
from sharedosfs.text.links import ID_PREFIX, WIKILINK, local_target, wikilink_target

#: No SVG, which can hold scripts.
IMAGE_TYPES = {
    **{suffix: f"image/{suffix}" for suffix in ("avif", "bmp", "gif", "jpeg", "png", "webp")},
    "jpg": "image/jpeg",
}
_MOST_EMBEDS = 20
_CALLOUT = re.compile(r"\[!([\w-]{1,30})\][+-]? ?")
_CALLOUT_TONES = {
    **dict.fromkeys(("warning", "caution", "attention", "important", "question"), "warn"),
    **dict.fromkeys(("danger", "error", "failure", "bug"), "bad"),
}
_HIGHLIGHT = re.compile(r"(==|\^\^)(?=\S)(.{1,1000}?)(?<=\S)\1")
_EMBED = re.compile(r"\{\{embed +\[\[([^\[\]\n]{1,500})\]\] *\}\}")
#: What Obsidian and Logseq set apart in plain text. Each group's name is its class.
_SET_APART = re.compile(
    r"(?P<key>^[\w.-]{1,60}(?=::(?: |$)))::"
    r"|(?P<marker>^(?:TODO|DOING|DONE|NOW|LATER|WAITING|CANCELL?ED))(?= |$)"
    r"|(?<!\S)(?P<tag>#[\w/-]*[^\W\d][\w/-]*)"
    r"|\(\((?P<block>[0-9a-f-]{36})\)\)"
    r"|(?P<aside>%%.{1,500}?%%|\{\{.{1,500}?\}\}|\{:[^{}]{1,80}\}|(?<= )\^[\w-]{1,40}$)"
)


def render_note(path: StorePath, lines: Sequence[BlameLine], *, is_embedded: bool = False) -> Markup:
    texts = [reveal(line["text"].replace("\r", " ")) for line in lines]
    note = _Note(path, lines, embeds_left=0 if is_embedded else _MOST_EMBEDS)
    env, whole = {"note": note}, "".join(f"{each}\n" for each in texts)
    head = texts[: whole[: split_frontmatter(whole)[1]].count("\n")]
    html = _properties(head[1:-1], env) if head else Markup()
    body = from_org(texts) if suffix_of(path[-1]) == "org" else from_logseq(texts[len(head) :])
    # Blank lines stand in for the frontmatter, so that the parser's line numbers are the file's.
    tokens = _parser().parse("\n" * len(head) + "\n".join(body), env)
    return html + Markup(_Renderer().render(tokens, _parser().options, env))


def section_of(lines: Sequence[BlameLine], part: str) -> Sequence[BlameLine]:
    """What `![[Note#part]]` shows: the lines under that heading, or the one with that `^id`."""
    levels = [len(found[1]) if (found := re.match(r"(#+) ", line["text"])) else 0 for line in lines]
    for start, (line, level) in enumerate(zip(lines, levels, strict=True)) if part else ():
        if part[0] == "^" and line["text"].rstrip().endswith(part):
            return [line]
        if level and line["text"][level:].strip().casefold() == part.casefold():
            return lines[
                start : next((n for n in range(start + 1, len(lines)) if 0 < levels[n] <= level), None)
            ]
    return lines


def _properties(lines: Sequence[str], env: dict[str, Any]) -> Markup:
    """Each line is shown, even one that YAML would drop. A list's items join the row of their key."""
    html = Markup()
    for number, line in enumerate(lines, 1):
        key, item, value = re.findall(r"^(?:([^\s:#-][^:]*):(?: |$)|(\s*- ))?(.*)", line)[0]
        value = re.sub(r"""^(["'])(.*)\1$""", r"\2", value.strip())
        inline = _parser().parseInline(value, env)[0].children or []
        shown = Markup(_Renderer().renderInline(inline, _parser().options, env))
        html += Markup() if item and html else Markup("</dd><dt>{}</dt><dd>").format(key)
        html += env["note"].signature(number, number + 1)
        html += Markup('<span class="badge">{}</span> ' if item else "{} ").format(shown)
    return Markup('<dl class="properties">{}</dd></dl>').format(Markup(html.removeprefix("</dd>")))


@dataclass
class _Note:
    path: StorePath
    lines: Sequence[BlameLine]
    embeds_left: int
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

    def embed(self, target: str, label: str, part: str = "") -> Markup:
        if suffix_of(target) in IMAGE_TYPES:
            address = url("/notes/image", path=self.path, target=target)
            return Markup('<img data-image="{}" alt="{}">').format(address, label or target)
        link, self.embeds_left = self.link(target, label or target), self.embeds_left - 1
        if self.embeds_left < 0 or not target:
            return link
        address = url("/notes/embedded", path=self.path, target=target, part=part)
        return Markup('<span class="embed" data-load="{}">{}<span></span></span>').format(address, link)

    def set_apart(self, found: re.Match[str]) -> Markup:
        kind, text = found.lastgroup, found[found.lastgroup or 0]
        if kind == "block":
            return self.link(ID_PREFIX + text, f"block {text[:8]}")
        if kind == "tag":
            return Markup('<a class="tag" href="{}">{}</a>').format(url("/notes", q=f"tag:{text[1:]}"), text)
        return Markup('<span class="{}">{}</span>').format(kind, text)


class _Renderer(RendererHTML):
    """Each public method renders the token of its name. It serves one note."""

    def render(self, tokens: Sequence[Token], options: Any, env: Any) -> str:
        for index, token in enumerate(tokens):
            if token.type == "blockquote_open":
                _make_callout(token, tokens[index + 2 : index + 3])
            # The policy allows no style attribute.
            if alignment := str(token.attrs.pop("style", "")):
                token.attrs["class"] = alignment.replace("text-align:", "align-")
            if token.type == "inline" and token.map and token.children:
                token.children = _signed(token.children, *token.map)
        return super().render(tokens, options, env)

    def signature(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        return str(env["note"].signature(*tokens[idx].meta["lines"]))

    def text(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        text, html, end = tokens[idx].content, Markup(), 0
        for found in _SET_APART.finditer(text):
            html, end = html + text[end : found.start()] + env["note"].set_apart(found), found.end()
        return str(html + text[end:])

    def callout_kind(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        return str(Markup('<b class="kind">{}</b> ').format(tokens[idx].content))

    def footnote_ref(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        return str(Markup("<sup>{}</sup>").format(tokens[idx].meta["label"]))

    def footnote_reference_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        return str(Markup('<div class="footnote"><sup>{}</sup>').format(tokens[idx].meta["label"]))

    def footnote_reference_close(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        return "</div>"

    def fence(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        token = tokens[idx]
        first = (token.map or [0])[0] + (1 if token.type == "fence" else 0)
        code = env["note"].signed_code(token.content.removesuffix("\n").split("\n"), first)
        about = Markup('<span class="aside">{}</span>\n').format(token.info) if token.info.strip() else ""
        return str(Markup("<pre>{}<code>{}</code></pre>\n").format(about, code))

    code_block = fence

    def wikilink(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        token, note = tokens[idx], env["note"]
        target, label = wikilink_target(token.content), token.content.rpartition("|")[2]
        if token.markup == "!":
            return str(note.embed(target, label, token.content.partition("|")[0].partition("#")[2].strip()))
        return str(note.link(target, label))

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


def _make_callout(quote: Token, inline: Sequence[Token]) -> None:
    """If the quote's first paragraph starts as in `> [!note] Title`."""
    children = inline[0].children if inline else None
    if children and children[0].type == "text" and (found := _CALLOUT.match(children[0].content)):
        quote.attrs["class"] = f"callout {_CALLOUT_TONES.get(found[1].lower(), 'fine')}"
        children[0].content = children[0].content[found.end() :]
        children.insert(0, Token("callout_kind", "", 0, content=found[1]))


def _signed(children: list[Token], first: int, stop: int) -> list[Token]:
    """A paragraph's tokens, with a signature at the start of each line."""

    def signature(*lines: int) -> Token:
        return Token("signature", "", 0, meta={"lines": lines})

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
    parser.inline.ruler.before("link", "highlight", _highlight_rule)
    # Likewise, a footnote stays where it was written, whether or not anything refers to it.
    return parser.use(tasklists_plugin).use(
        footnote_plugin, inline=False, move_to_end=False, always_match_refs=True
    )


def _highlight_rule(state: StateInline, silent: bool) -> bool:
    if (match := _HIGHLIGHT.match(state.src, state.pos, state.posMax)) is None:
        return False
    if not silent:
        end, (state.pos, state.posMax) = state.posMax, match.span(2)
        state.push("mark_open", "mark", 1)
        state.md.inline.tokenize(state)
        state.push("mark_close", "mark", -1)
        state.posMax = end
    state.pos = match.end()
    return True


def _wikilink_rule(state: StateInline, silent: bool) -> bool:
    match = WIKILINK.match(state.src, state.pos, state.posMax) or _EMBED.match(
        state.src, state.pos, state.posMax
    )
    if match is None:
        return False
    if not silent:
        token = state.push("wikilink", "", 0)
        token.content, token.markup = match[1], "" if match[0].startswith("[") else "!"
    state.pos = match.end()
    return True
