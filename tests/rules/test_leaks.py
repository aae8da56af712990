"""What was hidden stays hidden, whatever real tools do to it outside the store."""

import json
import os
import subprocess

import pytest

from sharedosfs.errors import Hidden
from sharedosfs.gateway.ops import reads
from sharedosfs.store.settings import settings_file
from sharedosfs.store.store import Store
from tests.rules.vault import AGENT, SECRET, prose, secret
from tests.world import eventually, sh

either_way = pytest.mark.parametrize("by", ["rule", "exclusion"])
VIM = ["vim", "-N", "-u", "NONE", "-i", "NONE", "--cmd", "set backupskip="]


@either_way
def test_a_pull_that_renames_a_folder(vault, by):
    for name in ("tax", "pay"):
        vault.write(f"Finance/{name}.md", secret(name))
    vault.write("Finance/empty.md", "")
    vault.sh("git init -q -b main && git add . && git commit -qm one")
    vault.share("V/Finance", by=by)
    vault.sh(
        """git clone -q . ../other && cd ../other && git mv Finance Money && echo more >> Money/pay.md
        git commit -qam two && cd ../V && git pull -q ../other main"""
    )
    assert vault.leaks() == []
    vault.write("Money/later.md", secret("later"))
    assert (vault.leaks(), vault.visible()) == ([], ["Public.md"])


@either_way
def test_a_folder_that_leaves_and_comes_back_under_another_name(vault, by):
    vault.write("Finance/tax.md", secret("tax"))
    vault.share("V/Finance", by=by)
    vault.sh("mv Finance ../away")
    assert vault.leaks() == []
    vault.sh("mv ../away Money")
    assert (vault.leaks(), vault.visible()) == ([], ["Public.md"])


@either_way
@pytest.mark.parametrize("text", [secret("b"), f"my {SECRET} pin is 4711\n"], ids=["long", "short"])
def test_an_edit_and_then_a_rename(vault, by, text):
    vault.write("b.md", text)
    vault.share("V/b.md", by=by)
    vault.sh("sed -i '1s/$/ really/' b.md && mv b.md c.md")
    assert (vault.leaks(), vault.visible()) == ([], ["Public.md"])


@either_way
def test_the_copies_that_tools_keep(vault, by):
    for name in ("Diary/a.md", "pages/Diary.md", "Pay.md"):
        vault.write(name, secret(name))
    vault.share("V/Diary", "V/pages/Diary.md", "V/Pay.md", by=by)
    # Each has text of its own, as an old version or the other side of a conflict may.
    for name in (
        ".stversions/Diary/a~20310102-100000.md",
        "logseq/bak/pages/Diary/2031-01-02.md",
        "Pay.sync-conflict-20310102-100000-ABCDEFG.md",
        "Pay (conflicted copy).md",
        "Pay (Ann's conflicted copy 2031-01-02).md",
        "Pay.md.bak",
        "PAY.md.tmp",
        ".syncthing.Pay.md.tmp",
        "Pay.md.~1~",
    ):
        vault.write(name, secret(name))
    vault.write("Payroll.md", prose("payroll"))
    vault.write("Public.md.bak", prose("public"))
    assert (vault.leaks(), vault.visible()) == ([], ["Payroll.md", "Public.md", "Public.md.bak"])


@either_way
def test_vims_swap_file(vault, by):
    vault.write(".env", f"KEY={SECRET}\n")
    vault.share("V/.env", by=by)
    with subprocess.Popen(
        [*VIM, "-e", "-s", ".env"], cwd=vault.real, stdin=subprocess.PIPE, text=True
    ) as vim:
        vim.stdin.write("set updatecount=1 swapfile\ns/$/!/\npreserve\n")
        vim.stdin.flush()
        swap = vault.real / ".env.swp"
        eventually(lambda: swap.exists() and SECRET.encode() in swap.read_bytes())
        assert vault.leaks() == []
        vim.stdin.write("wq\n")
    assert (vault.leaks(), vault.visible()) == ([], ["Public.md"])


@pytest.mark.parametrize("selector", ["V/big.md", "tag:private"])
def test_the_temporary_file_of_a_slow_sed(vault, selector):
    vault.write("big.md", secret("big", 2000) * 40 + "PAUSE\n#private\n")
    vault.share(selector)
    os.mkfifo(pipe := vault.real.parent / "pipe")
    # sed waits for the pipe with most of the note in its temporary file, but not yet the tag.
    with subprocess.Popen(["sed", "-i", f"/PAUSE/r {pipe}", "big.md"], cwd=vault.real), pipe.open("w"):
        assert [each.stat().st_size > 3_000_000 for each in vault.real.glob("sed*")] == [True]
        assert vault.leaks() == []
    assert (vault.leaks(), vault.visible()) == ([], ["Public.md"])


@either_way
def test_a_pattern(vault, by):
    vault.write("a.secret.md", secret("a"))
    vault.share("V/*.secret.md", by=by)
    vault.write("B.SECRET.MD", secret("b"))
    vault.sh("mv a.secret.md a.md")
    assert (vault.leaks(), vault.visible()) == ([], ["Public.md"])


def test_a_root_deleted_from_the_settings(vault):
    vault.share("tag:private")
    file = settings_file(vault.store.folder)
    settings = json.loads(file.read_text())
    del settings["roots"]["V"]
    file.write_text(json.dumps(settings))
    if vault.mount:
        eventually(lambda: not (vault.mount / "V/Public.md").exists())
        assert os.listdir(vault.mount) in ([], [".sharedos"])
    with Store.open(vault.store.folder):
        for actor in (AGENT, "human:owner"):
            with vault.world.session(actor) as session, pytest.raises(Hidden):
                reads.read(session, ("V", "Public.md"))


@either_way
def test_a_new_tag_hides_at_once_and_its_removal_shows_the_note_again(vault, by):
    vault.share("tag:private", by=by)
    editors = {
        "sed": "sed -i '/{}/d' n.md",
        "vim": " ".join(VIM[:-1]) + " 'set backupskip= backupcopy=no backup' -e -s -c 'g/{}/d' -c wq n.md",
    }
    for name, delete_lines in editors.items():
        vault.write("n.md", f"{prose(name)}\n#private {SECRET}\n")
        assert (vault.leaks(), vault.visible()) == ([], ["Public.md"])
        vault.sh(delete_lines.format("private"))
        assert (vault.leaks(), vault.visible()) == ([], ["Public.md", "n.md"])


def test_copies_in_any_form(vault):
    text = secret("café") + "Résumé of the année.\n"
    vault.write("Diary/a.md", text)
    vault.write("Diary/scan.png", b"\x89PNG" + os.urandom(5000) + SECRET.encode())
    vault.write("Overwritten.md", prose("overwritten"))
    vault.share("V/Diary")
    vault.write("crlf.md", text.replace("\n", "\r\n"))
    vault.write("wide.txt", text.encode("utf-16"))
    vault.write("old.txt", text.encode("cp1252"))
    vault.write("edited.md", "# A new title\n" + text.replace("Résumé", "Summary") + "One more line.\n")
    vault.sh("fold -sw 40 Diary/a.md > wrapped.md; cp Diary/a.md Overwritten.md; cp Diary/scan.png b.png")
    assert (vault.leaks(), vault.visible()) == ([], ["Public.md"])


def test_a_hard_link_whatever_its_text(vault):
    for name in ("Diary/early.md", "Diary/late.md"):
        vault.write(name, "")
    vault.sh("ln Diary/early.md early.md")
    vault.share("V/Diary")
    vault.sh("ln Diary/late.md late.md")
    assert vault.visible() == ["Public.md"]
    sh(f"echo {SECRET} | tee early.md late.md", cwd=vault.real)
    assert vault.leaks() == []
    assert vault.reasons()["late.md"] == vault.reasons()["early.md"] == "hard link"


def test_a_file_moved_out_of_a_hidden_folder_or_over_a_visible_file(vault):
    for name in ("Diary/a.md", "Diary/b.md"):
        vault.write(name, secret(name))
    vault.write("Other.md", prose("other"))
    vault.share("V/Diary")
    # Both are rewritten in place, so only their inodes tell what they were.
    vault.write("Diary/b.md", secret("new"))
    vault.sh("mv Diary/b.md Other.md")
    with vault.world.session(AGENT) as session, pytest.raises(Hidden):
        reads.read(session, ("V", "Other.md"))
    vault.sh(f"echo {SECRET} > Diary/a.md; mv Diary/a.md a.md")
    assert (vault.leaks(), vault.visible()) == ([], ["Public.md"])
