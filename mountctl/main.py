"""The `mountctl` command. A command's module is imported only when it is called."""

import atexit
import gc
from importlib import import_module
from typing import Any

import click

from mountctl.common import remember_store
from mountctl.printing import describe_error, wants_colour, warn
from sharedosfs.errors import SharedOSError

_INTERRUPTED = 130

# Heading in the help, then module, then its commands.
_SECTIONS = {
    "Your first day": {
        "start.demo": "demo",
        "start.mounts": "init",
        "access.rules": "hide",
        "agents.connect": "connect",
        "agents.launch": "launch",
        "review.console": "console",
    },
    "Review": {
        "review.commands": "review accept reject reopen blame",
        "review.requests": "requests",
        "review.watch": "watch",
    },
    "Rules": {"access.rules": "hold unhide rules who seen"},
    "Grants": {"access.grants": "grant grants revoke delegate check access", "access.audit": "audit"},
    "Agents": {
        "agents.run": "run mcp",
        "agents.sandbox": "sandbox",
        "agents.disconnect": "disconnect",
        "access.tokens": "token",
        "agents.memory": "context memory compact",
        "access.migrate": "migrate",
    },
    "Mounts": {"start.mounts": "mount umount", "start.install": "install completion"},
    "Files": {"notes.files": "ls stat read create replace append delete move"},
    "Search": {"notes.search": "search grep links commits index"},
    "History": {"notes.history": "log diff changes restore undo snapshot recover"},
    "Upkeep": {
        "upkeep.health": "status doctor fsck gc purge",
        "upkeep.backup": "backup export",
        "upkeep.roots": "root",
        "upkeep.engines": "store",
    },
}
_MODULES = {
    name: module
    for modules in _SECTIONS.values()
    for module, names in modules.items()
    for name in names.split()
}


def _accept_store(command: click.Command) -> click.Command:
    """Let --store stand before or after any command."""
    if not any("--store" in parameter.opts for parameter in command.params):
        command.params.append(
            click.Option(
                ["--store"],
                type=click.Path(readable=False),
                metavar="FOLDER",
                expose_value=False,
                is_eager=True,
                callback=remember_store,
                help="The store. Default: $SHAREDOSFS_STORE, then ~/.local/share/sharedosfs/store.",
            )
        )
    for inner in getattr(command, "commands", {}).values():
        _accept_store(inner)
    return command


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        members = vars(import_module(f"mountctl.{_MODULES[cmd_name]}")).values()
        return _accept_store(next(m for m in members if isinstance(m, click.Command) and m.name == cmd_name))

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _MODULES and not args[0].startswith("-") and not ctx.resilient_parsing:
            from difflib import get_close_matches

            similar = get_close_matches(args[0], _MODULES, 1)
            ctx.fail(f"No such command {args[0]!r}." + (f" Did you mean {similar[0]!r}?" if similar else ""))
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, modules in _SECTIONS.items():
            names = " ".join(modules.values()).split()
            commands = filter(None, (self.get_command(ctx, name) for name in names))
            with formatter.section(heading):
                formatter.write_dl([(f"{each.name:10}", each.get_short_help_str(66)) for each in commands])

    def invoke(self, ctx: click.Context) -> Any:
        # Importing makes many objects and no garbage, and what is left at the end need not be collected.
        gc.set_threshold(20_000, 20, 100)
        atexit.register(gc.freeze)
        ctx.color = wants_colour()
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (SharedOSError, OSError) as error:
            warn(describe_error(error))
            ctx.exit(getattr(error, "exit_status", 1))
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)


@click.group(
    "mountctl",
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit status: 0 done, 1 failed, 2 usage, 3 denied, 4 revision conflict.",
)
@click.version_option(package_name="sharedosfs", message="sharedosfs %(version)s")
def main() -> None:
    """Share folders of notes with AI agents, under grants, with revisions, audit and search.

    A PATH starts at a root's name, as in Memory/MEMORY.md; / is the whole store. An ACTOR is written
    human:NAME, agent:NAME, service:NAME or group:NAME. New here? Try `mountctl demo`.
    """


_accept_store(main)
