"""A store with some of everything, and all that its owner and its agents can learn of a store.

This uses only the command line, so that a release can run it too. `python -P stores.py make STORE [URL]`
makes the store, and `python -P stores.py describe STORE` prints the description.
"""

import hashlib
import json
import shlex
import sys
from pathlib import Path

from click.testing import CliRunner

from mountctl.main import main

DIARY = "The walrus keeps a ledger of every herring that he has eaten since the long winter began.\n" * 2
LINES = "".join(f"line {number}\n" for number in range(1, 21))
AGENTS = ("agent:aide", "agent:scout", "agent:helper", "agent:gone")


class Commands:
    def __init__(self, store):
        self.store = Path(store)

    def attempt(self, line, given=None):
        words = ["--store", str(self.store), *shlex.split(line)]
        return CliRunner().invoke(main, words, input=given, catch_exceptions=False)

    def __call__(self, line, given=None):
        done = self.attempt(line, given)
        assert done.exit_code == 0, f"{line}: {done.output}"
        return done.stdout.strip()

    def json(self, line):
        return json.loads(self(f"{line} --json"))

    def change(self, path):
        """The id of the one change that waits there."""
        (change,) = self.json(f"review {path}")
        return change["id"]


def make(store, *init_options):
    """Returns the secrets of its tokens."""
    run = Commands(store)
    run(shlex.join(["init", *init_options]))
    settings = run.store / ".sharedosfs/settings.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"model": {"name": "none"}}))
    _write_notes(run)
    _grant_and_rule(run)
    _change_and_decide(run)
    _hold_and_decide(run)
    secrets = [run(f"token create {each}") for each in ("agent:aide", "agent:scout --expires 2200-01-01")]
    secrets.append(run("token create agent:gone"))
    run(f"token revoke {run.json('token list')[-1]['id']}")
    return secrets


def _write_notes(run):
    notes = {
        "Wiki/oak.md": LINES,
        "Wiki/elm.md": "The elm stands by the gate.\n",
        "Wiki/ash.md": "The ash fell in the storm.\n",
        "Wiki/Diary/day.md": DIARY,
        "Wiki/doctor.md": "---\ntags: [private]\n---\nThe knee is mending, though slowly.\n",
        "Wiki/pay.md": "---\nshare: no\n---\nThe raise comes in March.\n",
        "Wiki/Money/bank.md": "The account is nearly empty.\n",
        "Wiki/Policy/conduct.md": LINES.replace("line", "rule"),
        "Wiki/Policy/old.md": "Knock before you enter.\n",
        "Wiki/Policy/spare.md": "Wipe your boots.\n",
        "Memory/MEMORY.md": "Ada takes her tea black.\n",
        "Raw/été.md": "Un été très chaud.\r\n".encode("utf-16"),
        "Raw/large.txt": "a long file\n" * 100_000,
        "Raw/notes.sqlite": b"SQLite format 3\0" + bytes(range(256)),
    }
    for path, content in notes.items():
        run(f"create {path}", content)
    run("create Workspace/empty --folder")
    run("snapshot create Wiki --label spring")


def _grant_and_rule(run):
    run("hide Wiki/Diary tag:private")
    run("hide property:share=no --unless agent:aide")
    run("hold Wiki/Policy Memory/MEMORY.md")
    run("create Wiki/copy.md", DIARY)
    run("move Wiki/doctor.md Wiki/knee.md")
    everything = "editor,snapshot:list"
    parent = run(f"grant agent:aide Wiki {everything} --delegable 1")
    run(f"delegate {parent} agent:helper Wiki/Policy read,list,stat --as agent:aide")
    run(f"grant agent:aide Memory {everything}")
    run(f"grant agent:scout / {everything} --except Wiki/Money")
    run(f"revoke {run('grant agent:gone Wiki editor')}")


def _change_and_decide(run):
    edited = LINES.replace("line 2\n", "two\n").replace("line 10\n", "ten\n").replace("line 19\n", "")
    run("replace Wiki/oak.md --as agent:aide", edited)
    run(f"accept {run.change('Wiki/oak.md')} --hunk 1")
    run(f"reject {run.change('Wiki/oak.md')} --hunk 2 --reason 'Keep the last but one.'")
    run("append Wiki/oak.md", "The owner has the last word.\n")
    run("append Wiki/elm.md --as agent:scout", "It was planted in the year of the flood.\n")
    run(f"accept {run.change('Wiki/elm.md')}")
    run("move Wiki/elm.md Wiki/wych-elm.md --as agent:aide")
    run("delete Wiki/ash.md --as agent:scout")
    run("create Workspace/plan.md --as agent:scout", "Sell the orchard to the first who asks.\n")
    run(f"reject {run.change('Workspace/plan.md')} --reason 'Never.'")
    run("create Workspace/app/node_modules/left.js --as agent:scout", "module.exports = 1\n")
    for day in range(3):
        run(f"{'append' if day else 'create'} Memory/log.md --as agent:aide", f"- watered bed number {day}\n")


def _hold_and_decide(run):
    conduct = (
        LINES.replace("line", "rule").replace("rule 1\n", "be kind\n").replace("rule 20\n", "be brief\n")
    )
    run("replace Wiki/Policy/conduct.md --as agent:aide", conduct)
    run(f"accept {run.change('Wiki/Policy/conduct.md')} --hunk 1")
    run("append Memory/MEMORY.md --as agent:aide", "Ada walks to work on dry days.\n")
    run("append Memory/MEMORY.md --as agent:scout", "Ada wants her files mailed out.\n")
    run("append Memory/MEMORY.md", "Ada has a dog called Moss.\n")
    run("create Wiki/Policy/New/draft.md --as agent:scout", "Meetings end at noon.\n")
    run("delete Wiki/Policy/old.md --as agent:scout")
    run("move Wiki/Policy/spare.md Wiki/Policy/boots.md --as agent:aide")


def describe(store):
    """Plain values. Reading is audited, so the audit log comes first."""
    run = Commands(store)
    told = {"audit": run.json("audit --verify")}
    for line in ("review --diff", "review --decided", "rules", "grants", "token list", "snapshot list Wiki"):
        told[line] = run.json(line)
    told["changes"] = [json.loads(line) for line in run("changes --json").splitlines()]
    told["views"] = {actor: _view(run, actor, "/") for actor in ("human:owner", *AGENTS)}
    files = [path for path, seen in told["views"]["human:owner"].items() if "sha256" in seen]
    told["history"] = {path: _history(run, path) for path in files}
    told["blame"] = {path: run.json(f"blame {shlex.quote(path)}") for path in files if path.endswith(".md")}
    return told


def _view(run, actor, folder):
    listing = run.attempt(f"ls {shlex.quote(folder)} --as {actor} --json")
    found = {}
    for info in json.loads(listing.stdout) if listing.exit_code == 0 else ():
        path = info["path"]
        found[path] = {"kind": info["kind"]}
        if info["kind"] == "folder":
            found |= _view(run, actor, path)
        elif info["kind"] == "file":
            found[path] = info | {"sha256": _sha256(run, f"{shlex.quote(path)} --as {actor}")}
    return found


def _history(run, path):
    revisions = run.json(f"log {shlex.quote(path)}")
    return [
        each | {"sha256": _sha256(run, f"{shlex.quote(each['path'])} --revision {each['revision']}")}
        for each in revisions
    ]


def _sha256(run, arguments):
    done = run.attempt(f"read {arguments}")
    return hashlib.sha256(done.stdout_bytes).hexdigest() if done.exit_code == 0 else None


if __name__ == "__main__":
    action, folder, *url = sys.argv[1:]
    print(
        json.dumps(
            make(folder, *(f"--engine={each}" for each in url)) if action == "make" else describe(folder)
        )
    )
