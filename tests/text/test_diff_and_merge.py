"""Diff, hunks, merge and line authorship: examples, then properties on seeded random edits."""

import codecs
import itertools
import random
import subprocess

import pytest

from sharedosfs.text.changes.authorship import Authorship, Credit
from sharedosfs.text.changes.diff import diff
from sharedosfs.text.changes.hunks import Comparison
from sharedosfs.text.changes.merge import merge
from sharedosfs.text.invisible import has_invisible, reveal
from sharedosfs.text.lines import MAX_DIFF_BYTES

FORMS = {
    "lf": lambda text: text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "cp1252": lambda text: text.encode("cp1252"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "no last newline": lambda text: text.removesuffix("\n").encode(),
}


def note(words):
    return "".join(f"{word} é\n" for word in words.split())


def edited(rng, lines, fresh):
    lines = list(lines)
    for _ in range(rng.randint(1, 3)):
        at = rng.randint(0, len(lines))
        lines[at : at + rng.randint(0, 2)] = [fresh() for _ in range(rng.randint(0, 2))]
    return lines


def messy(rng):
    """Few distinct lines, with any line ends, in any encoding."""
    ends = rng.choice([["\n"], ["\r\n"], ["\n", "\r\n"]])
    text = "".join(rng.choice(["a", "b", "é", ""]) + rng.choice(ends) for _ in range(rng.randint(0, 7)))
    return (text + rng.choice(["", "", "a", "z"])).encode(rng.choice(["utf-8"] * 4 + ["utf-8-sig", "utf-16"]))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("base", "ours", "theirs", "merged"),
    [
        ("a b", "a b c", "a b d", "a b c d"),
        ("a b c", "A b c", "a B c", "A B c"),
        ("a b c", "a c", "a b C", "a C"),
        ("a b", "x a b", "A b", "x A b"),
        ("a b", "a b c", "a", "a c"),
        ("a b c d", "a b x c d", "a d", "a x d"),
        ("a b c d e", "a b d e", "a e", "a e"),
        ("a b c", "A B c", "a B c", "A B c"),
        ("a b c", "a B c x", "y a B c", "y a B c x"),
    ],
)
def test_edits_to_different_lines_merge_in_any_form(form, base, ours, theirs, merged):
    result = merge(*(FORMS[form](note(words)) for words in (base, ours, theirs)))
    assert (result.conflict, result.content) == (False, FORMS[form](note(merged)))


@pytest.mark.parametrize("theirs", [b"a\nY\nc\n", b"a\nc\n"])
def test_edits_to_one_line_conflict_and_leave_no_markers(theirs):
    result = merge(b"a\nb\nc\n", b"new\na\nX\nc\n", theirs)
    assert result.conflict and result.content == b"new\na\nX\nc\n"
    assert [(clash.line, clash.base, clash.ours) for clash in result.clashes] == [(3, b"b\n", b"X\n")]


def test_a_conversion_merges_with_an_edit():
    assert merge(b"a\nb\n", b"a\r\nb\r\n", b"a\nb\nc\n").content == b"a\r\nb\r\nc\r\n"
    assert merge(b"a\nb\n", b"a\nB\n", "a\nb\n".encode("utf-16")).content == "a\nB\n".encode("utf-16")
    assert merge(b"a\r\n", b"a\r\nb\n", b"a\r\nc\r\n").content == b"a\r\nb\nc\r\n"
    assert merge(b"\xe9\nb\n", "é\nb\n".encode(), b"\xe9\nb\n\xe8\n").conflict


@pytest.mark.parametrize(
    "base", [b"\0\0\na\nb\n", b"%PDF-1.4\na\n", b"a\n" * (MAX_DIFF_BYTES // 2 + 1)], ids=len
)
def test_binary_and_huge_files_go_whole(base):
    assert merge(base, base, base + b"y\n").content == base + b"y\n"
    result = merge(base, base + b"x\n", base + b"y\n")
    assert result.conflict and result.content == base + b"x\n" and not result.clashes
    assert Comparison.of(base, base + b"x\n") is None


def test_a_million_equal_lines():
    old = ["x"] * 1_000_000
    new = ["first", *old[:500_000], "middle", *old[500_001:], "last"]
    assert sum(edit.added + edit.removed for edit in diff(old, new)) == 4


def test_a_huge_rearrangement_is_still_a_correct_diff():
    rng = random.Random(1)
    old, new = (rng.choices("ab", k=200_000) for _ in range(2))
    assert patched(old, new) == new


def patched(old, new):
    result = list(old)
    for edit in reversed(diff(old, new)):
        result[edit.old_start : edit.old_stop] = new[edit.new_start : edit.new_stop]
    return result


def test_edits_turn_old_into_new_and_never_touch():
    rng = random.Random(2)
    for _ in range(3000):
        old, new = (rng.choices("abcdef"[: rng.randint(1, 6)], k=rng.randint(0, 12)) for _ in range(2))
        assert patched(old, new) == new
        assert all(one.old_stop < two.old_start for one, two in itertools.pairwise(diff(old, new)))


def test_a_merge_loses_no_line_and_revives_none():
    rng, numbers = random.Random(3), itertools.count()
    clean = 0
    for _ in range(3000):
        base = [f"{next(numbers)}é" for _ in range(rng.randint(1, 9))]
        ours, theirs = (edited(rng, base, lambda: f"{next(numbers)}é") for _ in range(2))
        form = FORMS[rng.choice(list(FORMS))]
        result = merge(*(form("".join(f"{line}\n" for line in side)) for side in (base, ours, theirs)))
        if result.conflict:
            assert set(base) - set(ours) - set(theirs), "a conflict needs a line that both changed"
            continue
        clean += 1
        wanted = {*ours, *theirs} - {line for line in base if line not in ours or line not in theirs}
        lines = [line.removesuffix("é") + "é" for line in as_text(result.content).splitlines()]
        assert sorted(lines) == sorted(wanted)
        for side in (ours, theirs):
            assert [line for line in lines if line in side] == [line for line in side if line in wanted]
        if ours and theirs:
            assert (
                result.content == form("".join(f"{line}\n" for line in lines))
                or form is FORMS["no last newline"]
            )
    assert clean > 2000


def as_text(content):
    for mark, name in ((codecs.BOM_UTF32, "utf-32"), ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16")):
        if content.startswith(mark):
            return content.decode(name)
    return content.decode("cp1252" if b"\xe9" in content else "utf-8-sig")


def test_merging_messy_files_keeps_what_either_side_added():
    rng = random.Random(4)
    for _ in range(3000):
        base, ours, theirs = messy(rng), messy(rng), messy(rng)
        result = merge(base, ours, theirs)
        old, our, their, merged = (set(as_text(x).splitlines()) for x in (base, ours, theirs, result.content))
        assert our - old <= merged <= our | their
        assert result.conflict or their - old <= merged


def test_all_hunks_give_the_new_bytes_and_none_the_old():
    rng = random.Random(5)
    for _ in range(4000):
        old, new = messy(rng), messy(rng)
        comparison = Comparison.of(old, new)
        numbers = [hunk.n for hunk in comparison.hunks()]
        assert bool(numbers) == (old != new)
        assert (comparison.apply([]), comparison.apply(numbers)) == (old, new)


def test_patch_applies_the_unified_diff(tmp_path):
    rng, numbers = random.Random(6), itertools.count()
    for _ in range(40):
        lines = [str(next(numbers)) for _ in range(rng.randint(1, 30))]
        ending = rng.choice(["", "\n"])
        changed = ["top", *edited(rng, lines, lambda: str(next(numbers)))]
        old, new = (("\n".join(side) + ending).encode() for side in (lines, changed))
        (tmp_path / "a").write_bytes(old)
        patch = "--- a\n+++ a\n" + Comparison.of(old, new).unified()
        subprocess.run(["git", "apply", "-p0"], input=patch.encode(), cwd=tmp_path, check=True)
        assert (tmp_path / "a").read_bytes() == new


def test_a_conversion_does_not_bury_an_edit():
    comparison = Comparison.of(b"a\r\nb\r\nc\r\n", b"a\nB\nc\n")
    assert [hunk.diff for hunk in comparison.hunks()] == [
        "@@ -1,3 +1,3 @@\n a\n-b\n+B\n c\n",
        "\\ line ends: CRLF -> LF on 2 lines\n",
    ]
    assert comparison.apply([1]) == b"a\r\nB\r\nc\r\n"


def test_invisible_characters_are_shown_but_ordinary_writing_is_left_alone():
    assert reveal("a\u200bb\x1b[2J\U000e0041\u202e") == "a<U+200B>b<U+001B>[2J<U+E0041><U+202E>"
    assert not has_invisible("❤️ 👨‍👩‍👧 🏳️‍🌈 1️⃣ می‌خواهم\ttab")
    assert has_invisible("❤\ufe0f\ufe0f") and has_invisible("a\u200db")
    assert "+x<U+0000>" in Comparison.of(b"a\n", b"a\nx\0\n").unified()


def test_each_line_belongs_to_whoever_wrote_it_even_after_a_restore():
    rng, numbers = random.Random(7), itertools.count()
    for _ in range(200):
        authorship, versions = Authorship(), [[]]
        for writer in "abcdefgh":
            if rng.random() < 0.3:
                versions.append(rng.choice(versions))
                authorship.advance(versions[-1], "restorer", Credit.UNLESS_SEEN)
            versions.append(edited(rng, versions[-1], lambda writer=writer: f"{writer}{next(numbers)}"))
            authorship.advance(versions[-1], writer)
            assert authorship.origins == [line[0] for line in versions[-1]]


def test_moving_a_line_need_not_make_it_yours():
    authorship = Authorship(["a", "b", "c"], ["one", "two", "two"])
    authorship.advance(["b", "c", "a", "d"], "mover", Credit.UNLESS_MOVED)
    assert authorship.origins == ["two", "two", "one", "mover"]
