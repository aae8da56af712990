"""An owner's real folder, adopted as the root V, and all that an agent can get out of it."""

import random
from contextlib import suppress

from sharedosfs.admin.access import grants, overview, rules
from sharedosfs.admin.access.selectors import read_exclusions
from sharedosfs.errors import SharedOSError
from sharedosfs.gateway.history import feed, revisions
from sharedosfs.gateway.ops import reads
from sharedosfs.policy.addresses import parse_address
from sharedosfs.policy.paths import parse_path
from sharedosfs.policy.rules import RuleKind
from tests.world import World, sh

AGENT = "agent:a"
SECRET = "walrus"
GIT = {
    "GIT_CONFIG_GLOBAL": "/dev/null",
    **{f"GIT_{role}_NAME": "owner" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "owner@example.com" for role in ("AUTHOR", "COMMITTER")},
}
_WORDS = [first + second for first in ("ba", "ko", "mi", "su", "te", "ra") for second in "dlnrsxz"]


def prose(seed, lines=6):
    """Text that no other seed gives."""
    rng = random.Random(seed)
    return "".join(" ".join(rng.choices(_WORDS, k=10)) + ".\n" for _ in range(lines))


def secret(seed, lines=6):
    return f"The {SECRET} {seed}.\n{prose(seed, lines)}"


def hide(store, *selectors, only=(), unless=()):
    actors = {"for_actors": list(map(parse_address, only)), "unless_actors": list(map(parse_address, unless))}
    return rules.add_rules(store, RuleKind.HIDE, selectors, **actors).added


def files_of(session, path=()):
    """Every file that the actor finds by listing, with its content."""
    found = {}
    for info in reads.list_folder(session, path):
        if info.kind == "folder":
            found |= files_of(session, parse_path(info.path))
        elif info.kind == "file":
            found[info.path] = reads.read(session, parse_path(info.path))[1]
    return found


def past_of(session):
    """Every old revision that the feed leads the actor to."""
    found = {}
    for event in feed.changes(session, (), limit=None):
        with suppress(SharedOSError):
            content = revisions.open_revision(session, parse_path(event.path), event.revision)
            found[f"{event.path}@{event.revision}"] = content.read(0, content.size)
    return found


class Vault:
    def __init__(self, folder, *, is_mounted):
        self.real = folder / "V"
        self.real.mkdir()
        self.write("Public.md", prose("public"))
        self.world = World.on("local", folder, {"V": self.real})
        self.store = self.world.store
        self._is_mounted = is_mounted
        self.mount = None

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.world.__exit__(*error)

    def write(self, name, content):
        (self.real / name).parent.mkdir(parents=True, exist_ok=True)
        (self.real / name).write_bytes(content.encode() if isinstance(content, str) else content)

    def sh(self, script, *arguments):
        return sh(script, *arguments, cwd=self.real, env=GIT)

    def share(self, *selectors, by="rule"):
        """Let the agent read V and its past, but for what the selectors cover."""
        exclude = read_exclusions(self.store, selectors if by == "exclusion" else ())
        actions = ("list", "stat", "read", "search", "grep", "snapshot:list")
        grants.issue(self.store, parse_address(AGENT), ("V",), actions, exclude=exclude)
        if by == "rule":
            hide(self.store, *selectors)
        if self._is_mounted:
            self.mount = self.world.mount(AGENT)
        assert self.leaks() == []

    def visible(self):
        """The files that the agent finds, without `V/`."""
        if self.mount:
            return sorted(self.mount.sh("cd V; find . -type f -printf '%P\\n'").stdout.splitlines())
        with self.world.session(AGENT) as session:
            return sorted(path.removeprefix("V/") for path in files_of(session))

    def leaks(self):
        """Where the agent can read the secret, now or in the past."""
        found = self.mount.sh(f"grep -rla {SECRET} V", check=False).stdout.splitlines() if self.mount else []
        with self.world.session(AGENT) as session:
            contents = files_of(session) | past_of(session)
        assert "V/Public.md" in contents
        return found + [
            path for path, data in contents.items() if SECRET.encode() in data.replace(b"\0", b"")
        ]

    def reasons(self):
        hidden = overview.hidden_from(self.store, parse_address(AGENT))
        return {each["path"].removeprefix("V/"): each["reason"] for each in hidden}
