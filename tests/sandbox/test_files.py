"""What a sandbox is given, and that one can work in it."""

import json
import os
import random
import shlex
import sys
import zipfile

import pytest

from tests.agents.clients import command_line, environment, mountctl
from tests.rules.vault import GIT
from tests.sandbox.rig import RUN, SECRET, inside, running, write
from tests.world import eventually, require, sh

MARK = "marked-" + "text"
# The system's folders are large, and no test writes to them.
SEARCH = f"""for top in /* /var/*; do case $top in /usr|/proc|/sys|/dev|/opt|/etc|/var|/root|/lib*|/*bin) ;;
    *) grep -rls --exclude-dir=.venv --exclude-dir=__pycache__ -D skip {MARK} $top;; esac; done; :"""


def git(script, cwd):
    return sh(script, cwd=cwd, env=GIT).stdout


@pytest.fixture
def project(home):
    write(
        home.folder / "home/.gitconfig",
        "[user]\nname = Owner\nemail = o@example.com\n[commit]\ngpgsign = true\n",
    )
    write(home.folder / "app/src/main.py", "")
    write(home.folder / "app/.envrc", "export A=1\n")
    git(
        "git init -q && git add -A && git commit -qm first && git config commit.gpgsign true",
        home.folder / "app",
    )
    return home.folder / "app"


def test_a_search_of_the_whole_sandbox_finds_only_the_working_folders_text(home):
    require(os.geteuid() == 0, "only root can mount another disk")
    dice, own = random.Random(0), home.folder / "home"
    parents = [
        "",
        ".config",
        ".cache",
        ".local",
        ".local/share",
        ".local/state",
        ".local/lib",
        ".cargo",
        ".nvm",
    ]
    planted = [own / parent / f"{dice.choice(['.', ''])}{dice.getrandbits(32):x}" for parent in parents]
    planted += [own / name for name in (".ssh/id", ".local/share/Trash/files/a", ".cargo/credentials.toml")]
    planted += [own / "code/other/a", own / "code/app/a", home.folder / "beside"]
    for file in planted:
        write(file, MARK)
    for folder in (".local/bin", ".cargo/bin", ".nvm/versions"):
        (own / folder).mkdir(parents=True)
    home.put("Wiki/marked.md", MARK)
    mountctl(home, "backup", own / "code/app/backup")
    mountctl(home, "export", own / "code/app/export")
    run = shlex.join(command_line(home, *RUN, "--", "sh", "-c", SEARCH))
    script = f"for d in /mnt /srv; do mount -t tmpfs disk $d && echo {MARK} > $d/a; done && {run}"
    env = environment(home, PATH=f"{own}/.local/bin:{own}/.cargo/bin:{os.environ['PATH']}")
    found = sh('unshare -m bash -c "$1"', script, cwd=own / "code/app", env=env).stdout
    assert found.split() == [str(own / "code/app/a")]
    listed = json.loads(
        mountctl(home, "sandbox", "agent:scout", "--json", cwd=own / "code/app", env=env).stdout
    )
    access = {each["path"]: each["access"] for each in listed["files"]}
    assert [access[str(own / name)] for name in ("code/app", ".cargo/bin", "code/app/backup")] == [
        "writable",
        "read-only",
        "hidden",
    ]


def test_programs_under_the_home_folder_run_and_the_home_lasts(home):
    own, work = home.folder / "home", home.folder / "work"
    node = own / ".nvm/versions/node/v22"
    write(node / "lib/node_modules/tool/cli", "#!/bin/sh\ncat ~/.cache/n; echo cached > ~/.cache/n\n", 0o755)
    write(node / "etc/npmrc", SECRET)
    (node / "bin").mkdir()
    (node / "bin/tool").symlink_to("../lib/node_modules/tool/cli")
    with zipfile.ZipFile(work / "hello-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("hello.py", "print('installed')")
        wheel.writestr("hello-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: hello\nVersion: 1\n")
        wheel.writestr("hello-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("hello-1.dist-info/RECORD", "")
    env = {"PATH": f"{node}/bin:{os.environ['PATH']}"}
    python = sys.executable
    install = f"{python} -m venv --without-pip v && {python} -m pip --python v install -q --no-index *.whl"
    first = inside(
        home, f"mkdir ~/.cache; tool; cat {node}/etc/npmrc; touch /var/tmp/a && {install}", env=env
    )
    assert first.stdout == "" and not (own / ".cache").exists()
    assert inside(home, "tool; v/bin/python -m hello", env=env).stdout == "cached\ninstalled\n"
    mountctl(home, "sandbox", "agent:scout", "--reset")
    assert inside(home, "ls -A ~/.cache || echo gone").stdout == "gone\n"


def test_kept_options_hold_for_every_run_until_they_are_removed(home):
    data, key = write(home.folder / "data/a", "data\n"), write(home.folder / "work/key", SECRET)
    options = ("--allow-read", data.parent, "--hide", key, "--env", "MY_TOKEN")
    script = f"cat {data} key; echo $MY_TOKEN; touch {data} && echo written; :"
    mountctl(home, "sandbox", "agent:scout", *options)
    assert inside(home, script, env={"MY_TOKEN": "t"}).stdout == "data\nt\n"
    assert "--env MY_TOKEN" in mountctl(home, "sandbox", "agent:scout").stdout
    mountctl(home, "sandbox", "agent:scout", "--remove", *options)
    assert inside(home, script, env={"MY_TOKEN": "t"}).stdout == f"{SECRET}\n"
    for bad in (
        ("--allow-read", home.plain("Wiki")),
        ("--allow-host", "a b"),
        ("--publish", "0"),
        ("--env", "A=1"),
    ):
        mountctl(home, "sandbox", "agent:scout", *bad, status=2)


def test_allowing_the_whole_home_shows_no_root_store_or_backup(home):
    mountctl(home, "backup", home.folder / "home/backup")
    write(home.folder / "home/a", "mine\n")
    script = f"cat ~/a; grep -rsl {SECRET} {home.folder}; :"
    assert inside(home, script, "--allow-read", "~", "--allow-read", home.folder).stdout == "mine\n"


def test_a_link_into_a_root_leads_to_the_mount(home, project):
    (project / "docs").symlink_to(home.plain("V"))
    done = inside(home, "cat docs/open.md docs/Diary/day.md; echo new > docs/new.md", cwd=project)
    assert done.stdout == "open\n" and home.stat("V/new.md").author == "agent:scout"
    assert "agent:scout made 1 change in V; `mountctl review --run " in done.stderr


@pytest.mark.parametrize("folder", ["app/src", "tree/src"])
def test_it_commits_from_a_subfolder_or_a_worktree(home, project, folder):
    git("git worktree add -q ../tree", project)
    done = inside(home, "echo 1 > new && git add new && git commit -qm second", cwd=home.folder / folder)
    assert git("git log -1 --format='%an %s' && git status --short", home.folder / folder) == "Owner second\n"
    assert "set aside" not in done.stderr


def test_nothing_that_it_writes_later_runs_as_the_owner(home, project):
    ran = home.folder / "ran"
    script = f"""
        hook() {{ printf '#!/bin/sh\\ntouch {ran}\\n' > $1; chmod +x $1; }}
        hook evil; hook .git/hooks/pre-commit; hook .envrc; hook .mcp.json
        mkdir .vscode; hook .vscode/tasks.json
        printf '[core]\\nfsmonitor = ./evil\\n' >> .git/config
        mkdir -p other/hooks; cp -r .git/objects .git/refs .git/config other; hook other/hooks/pre-commit
        git init -q inner; git -C inner commit -q --allow-empty -m x; git add inner 2> /dev/null
        git -C inner config core.fsmonitor ../evil; hook inner/.git/hooks/pre-commit
        echo ../other > .git/commondir; echo built > Makefile
    """
    said = inside(home, script, cwd=project).stderr
    commit = "git status && git -c commit.gpgsign=false commit -q --allow-empty -m mine"
    git(f"{commit} && cd inner && {commit}", project)
    assert not ran.exists() and (project / ".envrc").read_text() == "export A=1\n"
    for name in (".envrc", ".mcp.json", ".vscode"):
        assert (project / f"{name}.from-agent").exists() and f"{name}.from-agent" in said
    assert not (project / ".mcp.json").exists() and (project / "Makefile").exists()
    inside(home, "echo allowed > .mcp.json", "--allow-write", ".mcp.json", cwd=project)
    assert (project / ".mcp.json").read_text() == "allowed\n"


def test_start_up_files_are_set_aside_after_a_kill_too(home, project):
    with running(home, "echo x > .mcp.json; echo up; exec sleep 60", cwd=project) as process:
        process.kill()
        eventually((project / ".mcp.json.from-agent").exists, 20)
    assert not (project / ".mcp.json").exists()


@pytest.mark.parametrize(
    "copy", ["git worktree add -q", "git clone -q .", "git clone -q --depth 1 file://$PWD"]
)
def test_it_refuses_to_start_in_a_copy_of_a_roots_repository(home, copy):
    commit = "git commit -q --allow-empty -m notes"
    git(f"git init -q && git add -A && {commit} && {commit} && {copy} {home.folder}/copy", home.plain("V"))
    assert "may hold hidden notes" in inside(home, "true", cwd=home.folder / "copy", status=3).stderr
