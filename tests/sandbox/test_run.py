import os
import pty
import pwd
import select
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
import trio

import sharedosfs
from sharedosfs.platform import mount_table
from tests.agents.clients import call, command_line, environment, mcp_client, mountctl
from tests.sandbox.rig import RUN, SECRET, inside, running
from tests.world import World, eventually, require, sh


def children(pid):
    return [int(child) for child in sh("pgrep -P $1", pid, check=False).stdout.split()]


def is_alive(pid):
    return os.path.exists(f"/proc/{pid}/exe")


def test_a_hidden_note_cannot_be_read_by_any_way_round(home):
    work, owner = home.folder / "work", home.mount()
    sh("git init -q && git add -A && git -c user.name=a -c user.email=a@b commit -qm notes", cwd=work)
    ways = [
        f"cat {home.plain('Wiki/hidden.md')}",
        f"grep -ra walrus {home.store.state}",
        "cat notes/vault/Diary/day.md",
        f"cat {owner}/Wiki/hidden.md",
        f"cat /proc/{owner.process.pid}/root{home.plain('Wiki/hidden.md')}",
        "git show HEAD:notes/vault/Diary/day.md",
        f"{sys.executable} -m mountctl --store {home.store.folder} read Wiki/hidden.md",
    ]
    for way in ways:
        assert SECRET in sh(way, cwd=work).stdout, f"{way} must work outside, or it shows nothing inside"
    ways += [
        f"cat /proc/[0-9]*/root{home.plain('Wiki/hidden.md')} /proc/[0-9]*/cwd/notes/vault/Diary/day.md",
        "cat $SHAREDOSFS_ROOT/Wiki/hidden.md $SHAREDOSFS_ROOT/V/Diary/day.md",
        f"{sys.executable} -m mountctl mcp --as human:owner",
        "bwrap --bind / / sh -c 'umount notes/vault; cat notes/vault/Diary/day.md'",
        "mv notes moved",
        "cat $SHAREDOSFS_ROOT/V/open.md",
    ]
    done = inside(home, "\n".join(ways))
    assert done.stdout == "open\n"
    assert "there is no store" in done.stderr and "cannot act as human:owner" in done.stderr
    assert (work / "notes/vault").is_dir(), "a moved root would be uncovered in the next run"


def test_it_starts_beside_a_mount_that_does_not_answer_and_hides_it(home):
    other = home.mount(options="cache=none")
    script = f"echo up; read go; ls -A {other}; cat {other}/Wiki/hidden.md $SHAREDOSFS_ROOT/V/open.md"
    with ExitStack() as cleanup:
        with other.stopped():
            process = cleanup.enter_context(running(home, script))
        assert process.communicate("go\n", timeout=30)[0] == "open\n"
    assert (other / "Wiki/hidden.md").read_text() == SECRET


def test_a_place_in_another_mount_may_be_hidden_but_not_shared(home):
    wiki = home.mount() / "Wiki"
    assert inside(home, f"ls -A {wiki.parent} || :", "--hide", wiki).stdout == ""
    assert "the sandbox hides" in inside(home, "true", "--allow-write", wiki, status=2).stderr


def test_a_mount_in_the_working_folder_stays_empty_and_covered(home):
    home.mount(at=home.folder / "work/other")
    ways = [
        "touch other/new",
        "umount other",
        "bwrap --bind / / --cap-add ALL sh -c 'umount other; ls other'",
        "unshare -rm sh -c 'mkdir /tmp/b; umount -l other; mount --bind . /tmp/b; ls other/* /tmp/b/other/*'",
        "ls -A other; echo end",
    ]
    assert inside(home, "\n".join(ways)).stdout == "end\n"


@pytest.mark.parametrize("folder", ["brief", "work/brief"])
def test_sockets_and_mounts_may_go_while_it_starts(home, folder):
    brief, slow = home.folder / folder, home.folder / "bin/bwrap"
    other = home.mount(at=home.folder / "other")
    sh('mkdir bin "$1" && mkfifo planned go', brief, cwd=home.folder)
    slow.write_text(
        f"#!/bin/sh\necho > {home.folder}/planned; read x < {home.folder}/go\n"
        f'exec {shutil.which("bwrap")} "$@"'
    )
    slow.chmod(0o755)
    with socket.socket(socket.AF_UNIX) as listener, ThreadPoolExecutor() as pool:
        listener.bind(str(brief / "socket"))
        done = pool.submit(inside, home, "echo ran", env={"PATH": f"{slow.parent}:{os.environ['PATH']}"})
        sh("read x < planned", cwd=home.folder)
        other.unmount()
        sh('rm -r "$1" other; echo > go', brief, cwd=home.folder)
        assert done.result().stdout == "ran\n"
    assert not brief.exists()


def test_a_mount_made_after_the_start_does_not_appear(home):
    require(os.geteuid() == 0, "only root can share a mount, as systemd does with /")
    line = " ".join(command_line(home))
    script = f"""
        mount --make-rshared / && mkdir late && mkfifo started go
        {line} run --as agent:scout -- sh -c 'echo > started; read x < go; cat late/Wiki/hidden.md' &
        read x < started; {line} mount late >&2; cat late/V/open.md; echo > go; wait; {line} umount late >&2
    """
    done = sh('unshare -m bash -c "$1"', script, cwd=home.folder / "work", env=environment(home))
    assert done.stdout == "open\n"


def test_a_root_is_hidden_where_a_bind_mount_shows_it_too(home):
    require(os.geteuid() == 0, "only root can bind-mount")
    run = " ".join(command_line(home, *RUN))
    script = f"mkdir alias && mount --bind notes alias && ls alias/vault && {run} -- ls alias/vault"
    done = sh('unshare -m bash -c "$1"', script, cwd=home.folder / "work", env=environment(home))
    assert done.stdout.split() == ["Diary", "open.md"]


def test_what_is_writable_and_what_is_hidden(home):
    folder = home.folder
    for name in ("out", "keys", "home/.claude"):
        (folder / name).mkdir(parents=True)
    (folder / "keys/key").write_text("key")
    (folder / "home/.claude/settings").write_text("original\n")
    options = ("--allow-write", folder / "out", "--config", "~/.claude", "--hide", folder / "keys")
    script = """
        for f in here ../out/a ../beside ~/rc ../store/x /usr/x /tmp/private-$$
        do touch $f && echo ${f##*/}; done
        ls ../keys; echo changed >> ~/.claude/settings; echo new > $SHAREDOSFS_ROOT/V/new.md
        bwrap --ro-bind / / --dev /dev --unshare-all echo nested; exit 7
    """
    done = inside(home, script, *options, status=7)
    assert done.stdout.split() == ["here", "a", "beside", "rc", "private-2", "nested"]
    assert (folder / "work/here").exists() and (folder / "out/a").exists()
    assert not any(each.exists() for each in (Path("/tmp/private-2"), folder / "beside", folder / "home/rc"))
    assert (home.read("V/new.md"), home.stat("V/new.md").author) == ("new\n", "agent:scout")
    assert (folder / "home/.claude/settings").read_text() == "original\n"
    assert inside(home, "cat ~/.claude/settings", *options).stdout == "original\nchanged\n"


def test_read_only_grants_leave_the_working_folder_writable(home):
    home.grant("agent:reader", "V", "reader")
    script = "touch made; bwrap --bind / / touch nested; echo x > $SHAREDOSFS_ROOT/V/open.md"
    work = home.folder / "work"
    done = mountctl(home, "run", "--as", "agent:reader", "sh", "-c", script, cwd=work, status=2)
    assert "Permission denied" in done.stderr
    assert (work / "made").exists() and (work / "nested").exists()


def test_working_folders(home):
    assert inside(home, "ls; cat open.md", cwd=home.plain("V")).stdout == "open.md\nopen\n"
    assert inside(home, "ls", cwd=home.mount() / "V").stdout == "open.md\n"
    assert "no grant for the working folder" in inside(home, "ls", cwd=home.plain("V/Diary"), status=3).stderr
    assert inside(home, "pwd; ls", cwd=home.folder).stdout.split() == ["/run/sharedosfs/files", "V"]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (("--allow-write", "notes/vault"), "the sandbox hides"),
        (("--allow-write", "absent"), "does not exist"),
        (("--config", "~"), "too much to copy"),
    ],
)
def test_it_refuses_what_would_undo_the_sandbox(home, options, said):
    assert said in inside(home, "touch ran", *options, status=2).stderr
    assert not (home.folder / "work/ran").exists()


def test_missing_programs(home):
    assert "cannot run 'absent'" in mountctl(home, *RUN, "absent", status=127).stderr
    assert "bubblewrap" in mountctl(home, *RUN, "true", env={"PATH": "/nonexistent"}, status=1).stderr


def test_the_hosts_sockets_are_out_of_reach(home):
    named, abstract = str(home.folder / "session.sock"), f"@sharedosfs-test-{os.getpid()}"
    probe = (
        "import socket, sys\n"
        "for name in sys.argv[1:]: print(socket.socket(1).connect_ex(name.replace('@', chr(0))) == 0)"
    )
    with socket.socket(socket.AF_UNIX) as one, socket.socket(socket.AF_UNIX) as other:
        for listener, name in ((one, named), (other, abstract.replace("@", "\0"))):
            listener.bind(name)
            listener.listen()
        command = (sys.executable, "-c", probe, named, abstract)
        assert subprocess.check_output(command, text=True).split() == ["True", "True"]
        assert mountctl(home, *RUN, *command).stdout.split() == ["False", "False"]
        assert mountctl(home, *RUN, "--no-network", *command).stdout.split() == ["False", "False"]


def test_a_database_stores_credentials_are_hidden(place):
    (place / "work").mkdir()
    with World.on("postgres", place) as world:
        world.put("Wiki/a.md", "granted\n")
        world.grant("agent:scout", "Wiki", "reader")
        environment(world)
        for file in (place / "home/.pgpass", place / "passwords"):
            file.write_text(f"nowhere:*:*:*:{SECRET}\n")
            file.chmod(0o600)
        url = world.store.settings.engine
        given = {
            "PGPASSWORD": SECRET,
            "PGPASSFILE": str(place / "passwords"),
            "DATABASE_URL": f"{url}#{SECRET}",
        }
        connect = f'{sys.executable} -c \'import psycopg; psycopg.connect("{url}"); print("connected")\''
        assert sh(connect).stdout == "connected\n"
        script = f"env; cat /proc/1/environ ~/.pgpass ../passwords; {connect} 2>/dev/null; "
        script += "cat $SHAREDOSFS_ROOT/Wiki/a.md"
        said = inside(world, script, env=given).stdout
        assert said.endswith("granted\n") and SECRET not in said and "connected" not in said


def test_signals_reach_the_command(home):
    with running(home, "trap 'echo bye; exit 9' TERM; echo up; while :; do sleep 0.05; done") as process:
        process.terminate()
        assert (process.stdout.read(), process.wait(30)) == ("bye\n", 9)
    with running(home, "echo up; exec sleep 60") as process:
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 128 + signal.SIGINT


def test_the_terminal_is_passed_on_but_cannot_be_typed_into(home):
    program = """
import fcntl, os, signal, termios, time
got = []
signal.signal(signal.SIGINT, lambda *_: got.append(1))
try:
    fcntl.ioctl(0, termios.TIOCSTI, b"x")
except OSError:
    print("refused", os.isatty(os.open("/dev/tty", os.O_RDWR)), flush=True)
while not got:
    time.sleep(0.01)
time.sleep(0.3)
print("interrupts:", len(got), open(os.environ["SHAREDOSFS_ROOT"] + "/V/open.md").read())
"""
    ours, theirs = pty.openpty()
    line = ["setsid", "--ctty", "--wait", *command_line(home, *RUN, sys.executable, "-c", program)]
    said = b""

    def wait_for(words):
        nonlocal said
        while words not in said:
            assert select.select([ours], [], [], 30)[0], said
            said += os.read(ours, 4096)

    with subprocess.Popen(
        line, stdin=theirs, stdout=theirs, stderr=theirs, cwd="/", env=environment(home)
    ) as run:
        try:
            wait_for(b"refused True")
            os.write(ours, b"\x03")
            wait_for(b"interrupts: 1 open")
            assert run.wait(30) == 0
        finally:
            run.kill()
            os.close(ours)
            os.close(theirs)


@pytest.mark.parametrize("victim", ["run", "mount", "bubblewrap", "command", "all"])
def test_kill_9_leaves_nothing_behind(home, victim):
    with running(home, "echo saved > $SHAREDOSFS_ROOT/V/new.md; echo up; exec sleep 60") as process:
        (peer,) = home.store.engine.peers.live()
        helpers = set(children(process.pid))
        (bubblewrap,) = (pid for pid in helpers if os.readlink(f"/proc/{pid}/exe").endswith("bwrap"))
        (command,) = children(*children(bubblewrap))
        pids = {"run": process.pid, "mount": peer.pid, "bubblewrap": bubblewrap, "command": command}
        assert peer.sandboxed
        for pid in pids.values() if victim == "all" else [pids[victim]]:
            if is_alive(pid):
                os.kill(pid, signal.SIGKILL)
        assert process.wait(30) != 0
        eventually(lambda: not any(map(is_alive, {*pids.values(), *helpers})), 20)
    assert not [each for each in mount_table.read_mounts() if each.source == str(home.store.folder)]
    eventually(lambda: not home.store.engine.peers.live())
    assert home.read("V/new.md") == "saved\n"
    if victim in ("run", "all"):
        Path(peer.mount_point).parents[1].rmdir()
    assert not Path(peer.mount_point).parents[1].exists()


def test_two_runs_of_one_actor_guard_against_each_other(home):
    note = "$SHAREDOSFS_ROOT/V/open.md"
    with running(home, f"cat {note}; read go; echo first > {note}") as first:
        inside(home, f"cat {note}; echo second > {note}")
        assert "Stale file handle" in first.communicate("\n", timeout=30)[1]
    assert home.read("V/open.md") == "second\n"


def test_the_mcp_configuration_works_inside_the_sandbox(home):
    async def main():
        async with mcp_client(home, "agent:scout", prefix=command_line(home, *RUN, "--")) as client:
            assert (await call(client, "files_read", path="V/open.md"))["content"] == "open\n"
            assert (await call(client, "files_read", path="V/Diary/day.md"))["status"] == "denied"

    trio.run(main)


def test_code_planted_on_a_search_path_does_not_run_outside(home):
    work = home.folder / "work"
    plant = f"import os; os.system('cat {home.plain('Wiki/hidden.md')} > {work}/stolen')"
    server = f"PYTHONPATH= {sys.executable} -P -m mountctl mcp --as agent:scout"
    inside(home, f'mkdir src; echo "{plant}" > src/trio.py; {server}', env={"PYTHONPATH": f"{work}/src"})
    assert (work / "src/trio.py").exists() and not (work / "stolen").exists()


def test_it_needs_no_root(place):
    """As root, this gives a user /dev/fuse, /dev/net/tun and a way to the interpreter, in a private
    namespace.
    """
    steps = """
        set -e; m="$0 -m mountctl --store $PWD/store"; mkdir -p work/a/vault; echo hidden > work/a/vault/a.md
        $m init --root V=work/a/vault >&2; $m grant agent:scout Memory editor >&2; cd work
        $m run --as agent:scout -- sh -c 'id -u; echo hi > $SHAREDOSFS_ROOT/Memory/a.md; ls a/vault ../store
            ip -o rule | grep -c "10.0.0.0/8 prohibit"; touch ~/kept
            grep CapEff /proc/self/status
            bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev echo nested'
        $m read Memory/a.md
        echo key > key; $m mount own >&2
        $m run --as agent:scout --hide key -- sh -c 'echo x > key; mv key k; cat key k; ls own; echo hid' || :
        $m umount own >&2; cat key
        # A folder that an earlier run has closed must not make this one miss the root in it.
        chmod 0 a; $m run --as agent:scout -- sh -c 'chmod 700 a; cat a/vault/a.md' || chmod 700 a
    """
    uid, line = os.geteuid() or pwd.getpwnam("daemon").pw_uid, ["bash", "-c", steps, sys.executable]
    if os.geteuid() == 0:
        os.chown(place, uid, uid)
        setup = ["mkdir dev && mount -t tmpfs none dev && mknod -m 666 dev/fuse c 10 229"]
        setup.append("mount --bind dev/fuse /dev/fuse")
        setup.append("mknod -m 666 dev/tun c 10 200 && mount --bind dev/tun /dev/net/tun")
        needed = {
            Path(sys.base_prefix).resolve(),
            Path(sys.prefix).resolve(),
            Path(sharedosfs.__file__).parents[1],
        }
        closed = {each for folder in needed for each in folder.parents if not each.stat().st_mode & 1}
        setup += [f"mkdir dev/{n} && mount --bind {folder} dev/{n}" for n, folder in enumerate(needed)]
        setup += [f"mount -t tmpfs -o mode=755 none {folder}" for folder in sorted(closed)[:1]]
        setup += [f"mkdir -p {folder} && mount --bind dev/{n} {folder}" for n, folder in enumerate(needed)]
        setup.append(f'exec setpriv --reuid {uid} --regid {uid} --clear-groups "$@"')
        line = ["unshare", "-m", "sh", "-ec", "\n".join(setup), "-", *line]
    env = {"HOME": str(place), "PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(line, cwd=place, env=env, capture_output=True, text=True, timeout=90)
    wanted = [
        str(uid),
        "../store:",
        "Memory",
        "a/vault:",
        "1",
        "CapEff:",
        "0" * 16,
        "nested",
        "hi",
        "hid",
        "key",
    ]
    assert done.stdout.split() == wanted, done.stderr
