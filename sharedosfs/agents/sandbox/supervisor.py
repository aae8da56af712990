"""Running a mount and a sandboxed command on it, until either ends."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sharedosfs.agents.clients.connections import actor_folder
from sharedosfs.agents.clients.known import TOKEN_VARIABLE
from sharedosfs.agents.sandbox import relay, secrets
from sharedosfs.agents.sandbox.layout import Layout
from sharedosfs.agents.sandbox.relay import ACTOR_FILE, ROOT, SOCKET
from sharedosfs.errors import Denied, InvalidInput, SharedOSError
from sharedosfs.platform import files, isolation, mount_table, processes
from sharedosfs.policy.addresses import Address
from sharedosfs.policy.paths import StorePath, show_path
from sharedosfs.store.settings import STATE_FOLDER, Settings, load_settings

_FORWARDED = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
_FROM_THE_KERNEL = 0x80
_UNMOUNT_SECONDS, _GRACE_SECONDS = 15, 3

# bubblewrap would die of a Ctrl-C, and take the command with it. So it runs with signals blocked, and this
# gives the command the signals that it would have had without us.
_LAUNCHER = """
import os, signal, sys
for number in signal.valid_signals():
    if number in (signal.SIGPIPE, signal.SIGXFSZ) or callable(signal.getsignal(number)):
        signal.signal(number, signal.SIG_DFL)
signal.pthread_sigmask(signal.SIG_SETMASK, [])
try:
    os.execvp(sys.argv[1], sys.argv[1:])
except OSError as error:
    print(f"mountctl: cannot run {sys.argv[1]!r} in the sandbox: {error.strerror}", file=sys.stderr)
    sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
"""


class Run(NamedTuple):
    store: Path
    actor: Address
    purpose: str
    command: Sequence[str]
    allow_write: Sequence[str] = ()
    configs: Sequence[str] = ()
    hide: Sequence[str] = ()
    network: bool = True
    allow_abstract_sockets: bool = False
    #: Whether the remote server's token in the environment is the command's own.
    keep_token: bool = False


def run(request: Run) -> int:
    """Returns the command's exit status. This moves the process into namespaces of its own, for good."""
    if not request.command[0]:
        raise InvalidInput("the command is empty")
    settings = load_settings(request.store)
    scoped = isolation.can_scope()
    if not scoped and request.network and not request.allow_abstract_sockets:
        _require_no_session_sockets()
    isolation.freeze_mounts()
    folder = Path.cwd()
    inside = _place_in_store(folder, request.store, settings)
    layout = _lay_out(request, settings, folder if inside is None else None)
    tree = layout.arguments()
    environment = secrets.without_credentials(os.environ, settings.engine) | {
        "SHAREDOSFS_ROOT": str(ROOT),
        relay.ACTOR_VARIABLE: str(request.actor),
        relay.SOCKET_VARIABLE: str(SOCKET),
        "TMPDIR": "/tmp",
    }
    if not request.keep_token:
        environment.pop(TOKEN_VARIABLE, None)
    _distrust_writable_search_paths(layout)
    bubblewrap = shutil.which("bwrap")
    if bubblewrap is None:
        raise SharedOSError("`run` needs bubblewrap; install it, as with `sudo apt install bubblewrap`")
    with (
        isolation.private_folder() as private,
        _mounted(request, private / ROOT.name) as mount,
        relay.listening(private / SOCKET.name) as listener,
        ExitStack() as stack,
    ):
        if inside is not None:
            if not private.joinpath(ROOT.name, *inside).is_dir():
                raise Denied(
                    f"{request.actor} has no grant for the working folder, {show_path(inside)}; "
                    "grant it, or start from another folder"
                )
            folder = ROOT.joinpath(*inside)
        (private / ACTOR_FILE.name).write_bytes(str(request.actor).encode())
        for place in (ROOT, SOCKET, ACTOR_FILE):
            tree += ["--bind", str(private / place.name), str(place)]
        isolating, descriptors = _isolation(request, stack)
        launcher = [os.path.realpath(sys.executable), "-I", "-S", "-c", _LAUNCHER]
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, {*_FORWARDED, signal.SIGCHLD})
        sandbox = subprocess.Popen(
            [bubblewrap, *isolating, *tree, "--chdir", folder, *launcher, *request.command],
            env=environment,
            pass_fds=descriptors,
            preexec_fn=partial(_confine, layout.hidden_files, scoped),
        )
        stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, blocked | _FORWARDED)
        server = [sys.executable, "-P", "-m", "mountctl", "mcp", f"--store={request.store}"]
        server += [f"--as={request.actor}", f"--purpose={request.purpose}"]
        stack.enter_context(relay.serving(listener, server))
        stack.callback(sandbox.kill)
        return _supervise(sandbox, mount)


def _confine(hidden_files: list[Path], scoped: bool) -> None:
    """Between fork and exec, where an exception would lose its message."""
    try:
        isolation.cover_files(hidden_files)
        if scoped:
            isolation.scope_to_descendants()
    except OSError as error:
        os.write(2, f"mountctl: cannot make the sandbox ({error.strerror}); try again\n".encode())
        os._exit(1)


def _distrust_writable_search_paths(layout: Layout) -> None:
    """The mount and the MCP server run outside, and must not find a program that the command has planted."""
    ours = secrets.real(__file__).parents[3]
    for name in os.environ.keys() & {"PATH", "PYTHONPATH", "LD_LIBRARY_PATH"}:
        folders = map(secrets.real, os.environ[name].split(":"))
        safe = (
            each for each in folders if not layout.is_writable(each) or (name, each) == ("PYTHONPATH", ours)
        )
        os.environ[name] = ":".join(map(str, safe))


def _require_no_session_sockets() -> None:
    if names := secrets.session_abstract_sockets():
        raise SharedOSError(
            f"a kernel before 6.12, or without Landlock, cannot hide the session socket {names[0]}, through "
            "which a command could leave the sandbox; use --no-network, or accept that risk with "
            "--allow-abstract-sockets"
        )


def _place_in_store(folder: Path, store: Path, settings: Settings) -> StorePath | None:
    tops = {secrets.real(root.folder): (name,) for name, root in settings.roots.items() if root.folder}
    for top, path in tops.items():
        if folder.is_relative_to(top):
            return (*path, *folder.relative_to(top).parts)
    for mount in mount_table.our_mounts(mount_table.read_mounts()):
        if folder.is_relative_to(mount.point) and secrets.real(mount.source) == store:
            return (*mount.top.parts[1:], *folder.relative_to(mount.point).parts)
    return () if folder == store else None


def _cover_other_mounts(needed: list[Path]) -> list[Path]:
    """One that is stopped, ending or cut off from its database would hang or fail each look at its path."""
    covered = []
    for point in sorted({mount.point for mount in mount_table.our_mounts(mount_table.read_mounts())}):
        if not any(place.is_relative_to(point) for place in needed):
            # The layout hides every mount, so one that cannot be covered here is not left open.
            with suppress(OSError):
                isolation.cover_folder(point)
                covered.append(point)
    return covered


def _lay_out(request: Run, settings: Settings, folder: Path | None) -> Layout:
    roots = [root.folder for root in settings.roots.values() if root.folder]
    others = _cover_other_mounts([secrets.real(place) for place in (request.store, *roots)])
    more = [place for place in map(secrets.real, request.hide) if not any(map(place.is_relative_to, others))]
    if missing := [place for place in more if not place.exists()]:
        raise InvalidInput(f"--hide: {missing[0]} does not exist")
    state = request.store / STATE_FOLDER
    layout = Layout(secrets.places_to_hide([request.store, state, *roots], settings.engine, more), others)
    if folder:
        layout.work_in(folder, request.store)
    for name in request.allow_write:
        layout.allow_write(secrets.real(name))
    for name in request.configs:
        layout.use_copy(secrets.real(name), actor_folder(request.store, request.actor))
    return layout


def _isolation(request: Run, stack: ExitStack) -> tuple[list[str], list[int]]:
    """bubblewrap's arguments for all but files, and the descriptors that they name."""
    arguments = ["--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-cgroup-try"]
    arguments += ["--die-with-parent", "--cap-drop", "ALL"]
    if not request.network:
        arguments.append("--unshare-net")
    if os.geteuid() == 0:
        # Root without capabilities could not start a sandbox of its own, as many agents do.
        arguments += ["--uid", str(secrets.NOBODY), "--gid", str(secrets.NOBODY)]
    program = isolation.terminal_filter()
    if program is None:
        return [*arguments, "--new-session"], []
    descriptor = files.memory_file("seccomp")
    stack.callback(os.close, descriptor)
    os.pwrite(descriptor, program, 0)
    return [*arguments, "--seccomp", str(descriptor)], [descriptor]


@contextmanager
def _mounted(request: Run, point: Path) -> Iterator["subprocess.Popen[bytes]"]:
    """The mount's process. It has a session of its own, so that the terminal's signals pass it by."""
    named = {"actor": str(request.actor), "purpose": request.purpose}
    if any('"' in value for value in named.values()):
        raise InvalidInput("a mount's actor and purpose cannot hold a double quote")
    options = ",".join(
        f'{name}="{value}"' if "," in value else f"{name}={value}" for name, value in named.items()
    )
    point.mkdir()
    lifeline, held = os.pipe()
    # -P, here and for the MCP server: the working folder is the command's to write.
    command = [sys.executable, "-P", "-m", "sharedosfs.fuse", str(request.store), str(point), options]
    with tempfile.TemporaryFile(dir=point.parent) as log:
        mount = subprocess.Popen(
            [*command, "--lifeline", str(lifeline), "--sandboxed"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            cwd="/",
            pass_fds=[lifeline],
            start_new_session=True,
            preexec_fn=isolation.pass_on_right_to_mount,
        )
        os.close(lifeline)
        assert mount.stdout
        try:
            if mount.stdout.readline().strip() != b"ready":
                mount.wait()
                log.seek(0)
                raise SharedOSError(f"cannot mount the store: {log.read().decode(errors='replace').strip()}")
            yield mount
        finally:
            os.close(held)
            with suppress(subprocess.TimeoutExpired):
                mount.wait(_UNMOUNT_SECONDS)
            mount.kill()
            mount.stdout.close()


def _supervise(sandbox: "subprocess.Popen[bytes]", mount: "subprocess.Popen[bytes]") -> int:
    while (status := sandbox.poll()) is None:
        if mount.poll() is not None:
            _pass_on(signal.SIGTERM, sandbox)
            with suppress(subprocess.TimeoutExpired):
                sandbox.wait(_GRACE_SECONDS)
            raise SharedOSError(
                "the mount ended, so the command was stopped; `mountctl recover` lists anything unsaved"
            )
        received = signal.sigwaitinfo({*_FORWARDED, signal.SIGCHLD})
        # The terminal's keys signal the whole process group; its hangup, only the session's leader.
        by_key = received.si_code == _FROM_THE_KERNEL and received.si_signo != signal.SIGHUP
        if received.si_signo != signal.SIGCHLD and not (
            by_key and processes.second_process_below(sandbox.pid)
        ):
            _pass_on(received.si_signo, sandbox)
    return status if status >= 0 else 128 - status


def _pass_on(number: int, sandbox: "subprocess.Popen[bytes]") -> None:
    """Waits for a command that is still being started."""
    deadline = time.monotonic() + _GRACE_SECONDS
    while sandbox.poll() is None:
        if command := processes.second_process_below(sandbox.pid):
            with suppress(ProcessLookupError):
                os.kill(command, number)
            return
        if time.monotonic() > deadline:
            sandbox.kill()
        time.sleep(0.01)
