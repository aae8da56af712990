"""Carries marks and patterns over to a folder that is adopted again, under another root's name."""

import glob
import os

from sharedosfs.policy.exclusions import new_places
from sharedosfs.policy.hiding import Mark, Reason
from sharedosfs.policy.paths import StorePath, is_within
from sharedosfs.policy.rules import Rule
from sharedosfs.policy.selectors import SelectorKind
from sharedosfs.store.hiding.book import BookEditor


def carry_over(book: BookEditor, source: StorePath, target: StorePath) -> None:
    """What was `source` is about to be served as `target`. Its files are not known there yet."""
    for key in book.hiders_of(source[:-1]):
        book.put_mark(key, Mark(target, Reason.RENAMED, origin=source))
    for old in [path for path in book.marked_paths() if is_within(path, source)]:
        for key, mark in list(book.marks_at(old).items()):
            moved = mark._replace(path=target + old[len(source) :], hidden_revisions=0)
            is_by_name = mark.reason == Reason.PATTERN
            book.put_mark(key, moved._replace(reason=Reason.RENAMED, origin=old) if is_by_name else moved)
    rules = book.sources.rules
    known = {rule._replace(id="") for rule in rules}
    copies = (copy for rule in rules if (copy := _from_new_root(rule, source, target)) and copy not in known)
    book.set_sources(
        (*rules, *(each._replace(id=os.urandom(12).hex()) for each in copies)), book.sources.exclusions
    )


def _from_new_root(rule: Rule, source: StorePath, target: StorePath) -> Rule | None:
    """For a pattern that starts at the old root. It has no id yet."""
    selector = rule.selector
    if selector.kind != SelectorKind.PATTERN or selector.may_cover_in(target[0]):
        return None
    for moved in new_places([selector.path], source, tuple(map(glob.escape, target))):
        text = "/".join(moved) + "/" * selector.text.endswith("/")
        return rule._replace(id="", selector=selector._replace(text=text))
    return None
