"""Finds the files, other than notes, that a note embeds or links, in whichever syntax."""

import re
from urllib.parse import unquote

from sharedosfs.text.labels import is_note
from sharedosfs.text.links import is_url

_MOST_MENTIONS = 5_000
_FORMS = (
    r"\[\[(?:file:|attachment:|pdf:)?([^\[\]|#\n]{1,500}+)"
    r"|\]\( *+(?:<([^<>\n]{1,500}+)>|((?:[^()\n\"]|\([^()\n]{0,100}+\)){1,500}+))"
    r"""|(?:\b(?:src|href|data|poster)=|"file" *+: *+)"""
    r"""(?:"([^"\n]{1,500}+)"|'([^'\n]{1,500}+)'|([^\s>]{1,500}+))"""
    r"|\bfile:(?!//)([^\s\[\]]{1,500}+)"
    r"""|(?m:^[ \t-]*+(?:\[[^\[\]\n]{1,200}+\]|[\w-]{1,40}+:?): ++["'<]?([^\n"'<>\[\]]{1,500}+))"""
)
_FILE = r".*[^/.\s]\.[^\W\d_]\w{0,9}|.*\.\d[a-z]\w?"


def mentions_in(text: str) -> dict[str, str]:
    """Each target as a path, with the line that it is on."""
    found: dict[str, str] = {}
    for match in re.finditer(_FORMS, text) if "." in text else ():
        written = match[match.lastindex or 0].strip().removesuffix("\\").replace("\\/", "/")
        target = unquote(re.split(r"[#?]|::", written)[0]).strip()
        if re.fullmatch(_FILE, target) and not is_url(target) and not is_note(target):
            start = text.rfind("\n", max(0, match.start() - 500), match.start()) + 1
            found.setdefault(target, text[start : match.end() + 500].partition("\n")[0].strip())
            if len(found) == _MOST_MENTIONS:
                break
    return found
