"""With `read` and `replace` on one file, every editor saves it as one revision and leaves nothing behind."""

import os
import shutil
import sys

import pytest

from tests.world import fails, require

pytestmark = pytest.mark.keywords_only

# Under /tmp, vim and Emacs would skip their backup step.
VIM = "-u NONE -i NONE -N -es --cmd 'set backupskip= wb updatecount=1 bkc=%s' +'%%s/old/new/' +wq F.md"
EMACS = """emacs --batch -Q --eval '(progn (setq make-backup-files t backup-enable-predicate (lambda (_) t))
    (find-file "F.md") (delete-char 3) (insert "new") (do-auto-save) (save-buffer))'"""
NANO = f"""{sys.executable} -c 'import os, pty, time
pid, terminal = pty.fork()
if not pid: os.execvp("nano", ["nano", "-I", "--locking", "F.md"])
for wait_for, keys in ((b"old", b"\\x04\\x04\\x04new\\x13"), (b"Wrote", b"\\x18")):
    shown = b""
    while wait_for not in shown: shown += os.read(terminal, 4096)
    os.write(terminal, keys)
os.waitpid(pid, 0)'"""
PYTHON = f"""{sys.executable} -c 'import os, tempfile
descriptor, name = tempfile.mkstemp(dir=".")
os.write(descriptor, b"new\\n"); os.fsync(descriptor); os.close(descriptor); os.replace(name, "F.md")'"""

PROGRAMS = {
    "redirect": "echo new > F.md",
    "compound redirect": "{ printf ne; /bin/echo w; } > F.md",
    "vim in place": "vim " + VIM % "yes",
    "vim by rename": "vim " + VIM % "no",
    "vim auto": "vim " + VIM % "auto",
    "nvim": "nvim " + VIM % "auto",
    "emacs": EMACS,
    "nano": NANO,
    "sed": "sed -i s/old/new/ F.md",
    "perl": "perl -i -pe s/old/new/ F.md",
    "rsync": 'rsync -aI "$1" F.md',
    "cp": 'cp "$1" F.md',
    "cp -a": 'cp -a "$1" F.md',
    "os.replace": PYTHON,
}


def by_temporary_file(name, close_first=True):
    def save(folder):
        descriptor = os.open(folder / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
        os.write(descriptor, b"new\n")
        os.fchmod(descriptor, 0o644)
        inode = os.fstat(descriptor).st_ino
        if close_first:
            os.close(descriptor)
        os.rename(folder / name, folder / "F.md")
        if not close_first:
            os.close(descriptor)
        assert (folder / "F.md").stat().st_ino == inode

    return save


def like_gio(folder):
    os.close(os.open(folder / "F.md", os.O_WRONLY | os.O_CREAT))
    by_temporary_file(".goutputstream-4XK2Z1", close_first=False)(folder)


def like_jetbrains(folder):
    shutil.copy(folder / "F.md", folder / "F.md~")
    (folder / "F.md").write_text("new\n")
    (folder / "F.md~").unlink()


def like_helix(folder):
    os.rename(folder / "F.md", folder / "F.mdq7Zk2a.bck")
    with (folder / "F.md").open("w") as file:
        file.write("new\n")
        file.flush()
        os.fsync(file.fileno())
    (folder / "F.mdq7Zk2a.bck").unlink()


def like_vs_code(folder):
    with (folder / "F.md").open("r+") as file:
        file.truncate(0)
        file.write("new\n")
        file.flush()
        os.fdatasync(file.fileno())


PATTERNS = {
    "gio": like_gio,
    "jetbrains": like_jetbrains,
    "helix": like_helix,
    "vs code": like_vs_code,
    "qt": by_temporary_file("F.md.aZ3kQp"),
    "write-file-atomic": by_temporary_file("F.md.2837465190"),
    "claude code": by_temporary_file("F.md.tmp.4242.9f3a7c"),
    "gemini cli": by_temporary_file(".tmp-4242-0b9c1e7a-55d0"),
    "mcp filesystem server": by_temporary_file("F.md.9f3a7c10e2.tmp"),
}


def save_with(editor, mounted, folder, source):
    (mounted / folder / "F.md").read_text()
    if editor in PATTERNS:
        PATTERNS[editor](mounted / folder)
        return
    program = PROGRAMS[editor].split()[0]
    require(program in ("echo", "{") or shutil.which(program), f"{program} is not installed")
    mounted.sh(
        f'cd "$2" && {PROGRAMS[editor]}', source, folder, env={"HOME": str(source.parent), "TERM": "xterm"}
    )


@pytest.mark.parametrize("rights", ["one file", "everything"])
def test_each_editor_saves_one_revision(world, rights):
    source = world.folder / "source"
    source.write_text("new\n")
    editors = {f"Wiki/{number}": editor for number, editor in enumerate([*PROGRAMS, *PATTERNS])}
    ids = {folder: world.put(f"{folder}/F.md", "old\n").id for folder in editors}
    for folder in editors if rights == "one file" else ():
        world.grant("agent:scout", f"{folder}/F.md", "read,replace", exact=True)
    scout = world.mount("agent:scout") if rights == "one file" else world.agent("scout", "Wiki", "*")
    for folder, editor in editors.items():
        save_with(editor, scout, folder, source)
        saved = world.stat(f"{folder}/F.md")
        assert (editor, world.read(saved.path), saved.revision, saved.id) == (editor, "new\n", 2, ids[folder])
        assert (scout / saved.path).read_text() == "new\n"
        # Emacs keeps its backup on purpose, where it may.
        kept = ["F.md~"] if (editor, rights) == ("emacs", "everything") else []
        assert (editor, world.names(folder)) == (editor, ["F.md", *kept])
    scout.unmount()
    assert world.recoverable() == []


@pytest.mark.parametrize("actions", ["read,replace", "editor"])
def test_no_way_of_saving_overwrites_unseen_work(world, actions):
    scout = world.agent("scout", "Wiki", actions)
    for number, save in enumerate([like_gio, like_helix, by_temporary_file("F.md.tmp")]):
        world.put(f"Wiki/{number}/F.md", "old\n")
        (scout / f"Wiki/{number}/F.md").read_text()
        world.put(f"Wiki/{number}/F.md", "theirs\n")
        with fails("ESTALE"):
            save(scout / f"Wiki/{number}")
        assert "theirs\n" in [world.read(f"Wiki/{number}/{name}") for name in world.names(f"Wiki/{number}")]
        assert world.log(f"Wiki/{number}/F.md")[-1].revision == 2


def test_scratch_files_are_private_limited_and_recovered(world):
    world.put("Wiki/F.md", "old\n")
    scout = world.agent("scout", "Wiki/F.md", "read,replace")
    with fails("EACCES"):
        (scout / "Wiki/new.md").write_text("x")
    (scout / "Wiki/F.md.tmp").write_text("unfinished")
    with fails("EACCES"):
        os.rename(scout / "Wiki/F.md.tmp", scout / "Wiki/new.md")
    with fails("ENOSPC"):
        os.truncate(scout / "Wiki/F.md.tmp", (256 << 20) + 1)
    assert sorted(os.listdir(scout / "Wiki")) == ["F.md", "F.md.tmp"]
    assert world.names("Wiki") == ["F.md"]
    scout.unmount()
    assert world.recoverable() == [("Wiki/F.md.tmp", b"unfinished")]


def test_a_private_backup_ends_with_the_grant_to_read(world):
    world.put("Wiki/F.md", "secret\n")
    grant = world.grant("agent:scout", "Wiki", "read")
    scout = world.agent("scout", "Wiki", "replace")
    os.link(scout / "Wiki/F.md", scout / "Wiki/F.md~")
    assert (scout / "Wiki/F.md~").read_text() == "secret\n"
    world.revoke(grant)
    with fails("ENOENT"):
        (scout / "Wiki/F.md~").read_text()
