"""All that a program can rely on, as lines: flags, parameters, and the shapes of results.

This uses only what is public, so that a release can run it too: `python -P surface.py STORE > FILE`.
"""

import inspect
import json
import shlex
import sys
from pathlib import Path

import click
from click.testing import CliRunner

import sharedosfs
from mountctl.main import main

NOTES = {
    "Wiki/a.md": "# Oak\nThe oak likes [[b]] and clay. #tree\n",
    "Wiki/b.md": "bee\n",
    "Wiki/Diary/day.md": "walrus\n",
    "Memory/MEMORY.md": "Ada takes tea.\n",
    "Memory/daily/2020-01-02.md": "- planted an oak\n",
}
METHODS = [
    ("list", "Wiki"),
    ("stat", "Wiki/a.md"),
    ("read", "Wiki/a.md"),
    ("read", "Wiki/none.md"),
    ("read", "Wiki/Diary/day.md"),
    ("read", "Raw/none.md"),
    ("create", "Wiki/c.md", "one\n"),
    ("create", "Wiki/c.md", "one\n"),
    ("replace", "Wiki/b.md", "unread"),
    ("snapshot_create", "Wiki/c.md", "first"),
    ("append", "Wiki/c.md", "two\n"),
    ("edit", "Wiki/c.md", "one", "three"),
    ("replace", "Wiki/c.md", "four\n"),
    ("snapshot_list", "Wiki/c.md"),
    ("snapshot_restore", "Wiki/c.md", "first"),
    ("restore", "Wiki/c.md", 2),
    ("log", "Wiki/c.md"),
    ("move", "Wiki/c.md", "Wiki/d.md"),
    ("delete", "Wiki/d.md"),
    ("changes",),
    ("search", "oak"),
    ("grep", "oak"),
    ("links", "Wiki/a.md"),
    ("links", "Wiki/b.md"),
    ("context", "oak"),
]
TOOLS = [
    ("list", "Wiki", {}),
    ("stat", "Wiki/a.md", {}),
    ("read", "Wiki/a.md", {"startLine": 2}),
    ("read", "Wiki/none.md", {}),
    ("read", "Wiki/Diary/day.md", {}),
    ("read", "Wiki/b.md", {"unknown": 1}),
    ("search", "/", {"query": "oak"}),
    ("grep", "Wiki", {"pattern": "oak", "contextBefore": 1}),
    ("links", "Wiki/a.md", {}),
    ("create", "Memory/e.md", {"content": {"a": 1}}),
    ("append", "Memory/e.md", {"content": "one"}),
    ("replace", "Memory/e.md", {"content": "two"}),
    ("edit", "Memory/e.md", {"old": "two", "new": "three"}),
    ("snapshot.create", "Memory", {"label": "second"}),
    ("snapshot.list", "Memory", {}),
    ("move", "Memory/e.md", {"to": "Memory/f.md"}),
    ("snapshot.restore", "Memory", {"snapshotId": "second"}),
    ("delete", "Memory/e.md", {}),
    ("changes", "Memory", {}),
    ("context", "/", {"query": "oak"}),
]
COMMANDS = (
    "ls Wiki; stat Wiki/a.md; log Wiki/a.md; search oak; grep oak; links Wiki/a.md; changes; status; grants;"
    "access agent:s; audit --limit 3; context oak; fsck; gc; index; snapshot list Memory;"
    "connect claude-code Wiki; connect codex Wiki; connect cursor Wiki; connect gemini Wiki;"
    "connect generic Wiki;"
    "compact Memory/daily --dry-run; undo --by agent:s --since 1h --dry-run; move Wiki/b.md Wiki/g.md;"
    "delete Wiki/g.md; stat Wiki/none.md; stat Raw --as agent:s;"
    "hide Wiki/Diary tag:private; hold Memory/MEMORY.md; append Memory/MEMORY.md --as agent:s;"
    "append Wiki/a.md --as agent:s; rules; who Wiki/a.md; seen; access agent:s --hidden; review;"
    "review --diff; blame Wiki/a.md; reject --by agent:s --all; append Wiki/a.md --as agent:s; accept --all;"
    "review --decided; token create agent:s; token list; audit --verify; root list"
)
#: Programs branch on the values of these.
WORDS = ("status", "code", "kind", "operation", "outcome", "state")


def surface(store):
    def run(line, given=None):
        return CliRunner().invoke(main, ["--store", str(store), *shlex.split(line)], input=given)

    run("init")
    settings = store / ".sharedosfs/settings.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"model": {"name": "none"}}))
    for path, text in NOTES.items():
        run(f"create {path}", text)
    run("grant agent:s Wiki * --except Wiki/Diary")
    run("grant agent:s Memory *")
    yield from flags("mountctl", main)
    yield from parameters()
    with sharedosfs.Store(store) as opened:
        yield from results(opened.as_actor("agent:s"))
    for line in map(str.strip, COMMANDS.split(";")):
        done = run(f"{line} --json", "One more line.\n")
        yield f"mountctl {line}: exits {done.exit_code}"
        printed = done.stdout.splitlines() if line.startswith(("audit", "changes")) else [done.stdout or "0"]
        yield from shape(f"mountctl {line}: ", list(map(json.loads, printed)))


def flags(name, command):
    for each in command.params:
        if isinstance(each, click.Option):
            yield from (f"{name} {flag}{'' if each.is_flag else ' VALUE'}" for flag in each.opts)
            yield from (f"{name} {each.opts[-1]}={choice}" for choice in getattr(each.type, "choices", ()))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for word in command.list_commands(context):
            yield from flags(f"{name} {word}", command.get_command(context, word))


def parameters():
    for name in sharedosfs.__all__:
        public = getattr(sharedosfs, name)
        yield from (f"{name} is {base.__name__}" for base in public.__mro__[:-1])
        for method, function in inspect.getmembers(public, inspect.isfunction):
            if not method.startswith("_"):
                for number, each in enumerate(inspect.signature(function).parameters.values()):
                    place = "*" if each.kind == each.KEYWORD_ONLY else number
                    default = "" if each.default is each.empty else f"={each.default!r}"
                    yield f"{name}.{method}({place}: {each.name}{default})"


def results(actor):
    for method, *arguments in METHODS:
        name = f"actor.{method}{tuple(arguments)}"
        try:
            yield from shape(name, getattr(actor, method)(*arguments))
        except sharedosfs.SharedOSError as error:
            kinds = (each for each in sharedosfs.__all__ if isinstance(error, getattr(sharedosfs, each)))
            yield from (f"{name} raises {kind}, {error.code}" for kind in kinds)
    for tool in actor.tools():
        schema = tool["inputSchema"]
        yield f"{tool['name']} needs {schema.get('required')}"
        yield from (f"{tool['name']} takes {argument}" for argument in schema["properties"])
    for tool, path, more in TOOLS:
        yield from shape(f"files.{tool}({path})", actor.call(f"files.{tool}", {"path": path, **more}))


def shape(name, value):
    if hasattr(value, "_asdict"):
        # A program may unpack it, so even one more field breaks it.
        yield f"{name} is the tuple {', '.join(value._fields)}"
        value = value._asdict()
    if isinstance(value, dict):
        plain = {key: each for key, each in value.items() if not isinstance(each, dict | list | tuple)}
        for key, each in plain.items():
            yield f"{name}.{key}: {each if key in WORDS else type(each).__name__}"
        for key in value.keys() - plain.keys():
            yield from shape(f"{name}.{key}", value[key])
    elif isinstance(value, list | tuple):
        yield f"{name}: {type(value).__name__}"
        for each in value:
            yield from shape(f"{name}[]", each)
    else:
        yield f"{name}: {type(value).__name__}"


if __name__ == "__main__":
    print("\n".join(sorted(set(surface(Path(sys.argv[1]))))))
