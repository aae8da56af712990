"""Runs a mount and a sandboxed command on it, until either ends."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from sharedosfs.agents.sandbox import description, relay, secrets
from sharedosfs.agents.sandbox.desk import Desk
from sharedosfs.agents.sandbox.destinations import Destinations, hosts_in
from sharedosfs.agents.sandbox.home import Copier, make_mount_point
from sharedosfs.agents.sandbox.layout import Kind, Layout
from sharedosfs.agents.sandbox.network import RESOLVER_SETTINGS, Network
from sharedosfs.agents.sandbox.plan import Plan
from sharedosfs.agents.sandbox.proxy import owners_proxies
from sharedosfs.agents.sandbox.relay import ACTOR_FILE, ROOT, SOCKETS
from sharedosfs.agents.sandbox.terms import Run
from sharedosfs.errors import Denied, InvalidInput, SharedOSError
from sharedosfs.platform import files, isolation, mount_table, processes
from sharedosfs.platform.namespaces import NetworkNamespace, find_program
from sharedosfs.policy.addresses import RUN_VARIABLE
from sharedosfs.policy.paths import show_path
from sharedosfs.store.settings import load_settings

_FORWARDED = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
_FROM_THE_KERNEL = 0x80
_UNMOUNT_SECONDS, _GRACE_SECONDS, _DYING_SECONDS = 15, 3, 0.2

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


def run(request: Run, say: Callable[[str], None]) -> int:
    """Returns the command's exit status. This moves the process into namespaces of its own, for good."""
    if not request.command[0]:
        raise InvalidInput("the command is empty")
    settings = load_settings(request.store)
    isolation.freeze_mounts()
    roots = [root.folder for root in settings.roots.values() if root.folder]
    plan = Plan(request, _cover_other_mounts([secrets.real(place) for place in (request.store, *roots)]))
    environment = plan.environment()
    _distrust_writable_search_paths(plan.layout)
    bubblewrap = find_program("bwrap", "bubblewrap")
    os.environ[RUN_VARIABLE] = run_key = os.urandom(6).hex()
    with isolation.private_folder() as private, ExitStack() as stack:
        (handed_over := private / "handed over").mkdir()
        desk = Desk(request, stack)
        start_up_files = plan.start_up_files()
        with ExitStack() as running:
            mount, wait_for_mount = running.enter_context(_mounted(request, handed_over / ROOT.name))
            # The rest is done while the mount starts.
            _give_own_files(plan, handed_over)
            start_up_files.shield(plan.layout, private)
            running.enter_context(_after_a_kill(start_up_files.set_aside))
            running.callback(lambda: _tell_of(start_up_files.set_aside(), say))
            network = _connect(plan, desk, environment, private, running)
            from sharedosfs.admin.review import runs

            for name, content in request.handed_over().items():
                (handed_over / name).write_bytes(content)
            wait_for_mount()
            tree = _finish_layout(plan, handed_over)
            isolating, descriptors = _isolation(running)
            launcher = [os.path.realpath(sys.executable), "-I", "-S", "-c", _LAUNCHER]
            listeners = [running.enter_context(relay.listening(handed_over / each.name)) for each in SOCKETS]
            blocked = signal.pthread_sigmask(signal.SIG_BLOCK, {*_FORWARDED, signal.SIGCHLD})
            sandbox = subprocess.Popen(
                [bubblewrap, *isolating, *tree, *launcher, *request.command],
                env=environment,
                pass_fds=descriptors,
                preexec_fn=partial(_confine, plan.layout.hidden_files, network.namespace),
            )
            running.callback(signal.pthread_sigmask, signal.SIG_SETMASK, blocked | _FORWARDED)
            for listener, command in zip(listeners, _servers(plan), strict=True):
                running.enter_context(relay.serving(listener, command))
            running.callback(_end, sandbox)
            network.serve()
            if request.network:
                network.follow(request.client.sign_in_ports if request.client else ())
            status = _supervise(sandbox, mount)
        with suppress(SharedOSError):
            if summary := runs.closing_line(desk.session.store, request.actor, run_key):
                say(summary)
    return status


def _servers(plan: Plan) -> list[list[str]]:
    """What answers on each of `SOCKETS`."""
    request = plan.request
    terms = [f"--store={request.store}", f"--as={request.actor}", f"--purpose={request.purpose}"]
    mountctl = [sys.executable, "-P", "-m", "mountctl"]
    return [[*mountctl, name, *terms, f"--project={plan.folder}"] for name in ("mcp", "context")]


def _give_own_files(plan: Plan, handed_over: Path) -> None:
    request, layout = plan.request, plan.layout
    copier = Copier(layout.is_hidden, plan.in_mount)
    for copy in plan.copies():
        copier.put(plan.home, copy)
    for original in map(secrets.real, request.configs):
        layout.require_visible(original, "--config")
        if layout.is_too_wide(original):
            raise InvalidInput(f"--config: {original} is too much to copy; name a folder such as ~/.claude")
        layout.replace(original, copier.lasting_copy(original, plan.home.parent), "--config")
    (handed_over / ACTOR_FILE.name).write_bytes(str(request.actor).encode())
    (handed_over / "README").write_bytes(description.readme(plan).encode())
    layout.replace(ROOT.parent, handed_over, "the notes")


def _connect(plan: Plan, desk: Desk, environment: dict[str, str], private: Path, stack: ExitStack) -> Network:
    """Adds the proxy's variables to `environment`."""
    request, named = plan.request, hosts_in(plan.allowances.allow_host)
    servers = hosts_in(request.client.servers if request.client else ())
    network = Network(Destinations(plan.public_hosts(), servers, desk.named_hosts), stack)
    for port in plan.allowances.publish:
        network.publish(int(port))
    if not request.network:
        return network
    network.forward([*named, *servers])
    if request.client or owners_proxies().keys() - {"no"}:
        environment |= network.add_proxy(desk.explain)
    if request.client is None:
        network.open_to_public(named)
        (private / "resolv.conf").write_text(RESOLVER_SETTINGS)
        if os.path.lexists("/etc/resolv.conf"):
            plan.layout.replace(secrets.real("/etc/resolv.conf"), private / "resolv.conf", "its name server")
    return network


def _finish_layout(plan: Plan, handed_over: Path) -> list[str]:
    """bubblewrap's arguments for files, once the mount can say which roots the actor has."""
    layout, mounted, folder = plan.layout, handed_over / ROOT.name, plan.folder
    if plan.in_store is not None:
        if not mounted.joinpath(*plan.in_store).is_dir():
            raise Denied(
                f"{plan.request.actor} has no grant for the working folder, {show_path(plan.in_store)}; "
                "grant it, or start from another folder"
            )
        folder = ROOT.joinpath(*plan.in_store)
    layout.cover_hidden()
    # So that a link into a root leads to the same file.
    granted = os.listdir(mounted)
    for top, name in plan.roots.items():
        if name in granted:
            layout.replace(top, mounted / name, "the notes")
    arguments = layout.arguments()
    for place, is_folder in layout.mount_points_in(plan.home):
        make_mount_point(plan.home, place, is_folder=is_folder)
    return [*arguments, "--chdir", str(folder)]


@contextmanager
def _after_a_kill(clean_up: Callable[[], object]) -> Iterator[None]:
    """Have another process clean up, if this one is killed inside the block."""
    lifeline, held = os.pipe()
    if (watcher := os.fork()) == 0:
        try:
            os.setsid()
            os.dup2(lifeline, 0)
            os.closerange(1, os.sysconf("SC_OPEN_MAX"))
            if not os.read(0, 1):
                time.sleep(_DYING_SECONDS)
                clean_up()
        finally:
            os._exit(0)
    os.close(lifeline)
    try:
        yield
    finally:
        with suppress(BrokenPipeError):
            os.write(held, b".")
        os.close(held)
        os.waitpid(watcher, 0)


def _tell_of(set_aside: Sequence[Path], say: Callable[[str], None]) -> None:
    for place in set_aside:
        say(f"set aside {place}, since it would run as you; read it before you use it")


def _end(sandbox: "subprocess.Popen[bytes]") -> None:
    sandbox.kill()
    sandbox.wait()


def _confine(hidden_files: list[Path], network: NetworkNamespace) -> None:
    """Between fork and exec, where an exception would lose its message."""
    try:
        isolation.cover_files(hidden_files)
        network.enter()
        if isolation.can_scope():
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
            each
            for each in folders
            if layout.kind_at(each) != Kind.WRITABLE or (name, each) == ("PYTHONPATH", ours)
        )
        os.environ[name] = ":".join(map(str, safe))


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


def _isolation(stack: ExitStack) -> tuple[list[str], list[int]]:
    """bubblewrap's arguments for all but files, and the descriptors that they name."""
    arguments = ["--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-cgroup-try"]
    arguments += ["--die-with-parent", "--cap-drop", "ALL"]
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
def _mounted(request: Run, point: Path) -> Iterator[tuple["subprocess.Popen[bytes]", Callable[[], None]]]:
    """The mount's process, and a wait for it to be ready. The terminal's signals pass its session by."""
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
            preexec_fn=isolation.pass_on_rights,
        )
        os.close(lifeline)
        assert mount.stdout
        said = mount.stdout

        def wait() -> None:
            if said.readline().strip() != b"ready":
                mount.wait()
                log.seek(0)
                raise SharedOSError(f"cannot mount the store: {log.read().decode(errors='replace').strip()}")

        try:
            yield mount, wait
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
