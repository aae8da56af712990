"""The model's files, history, guard and audit log, written from the manual's rules."""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum, auto

from tests.proof.model_grants import Grants, has_tag, moved, parent, within

OWNER, EXTERNAL = "human:owner", "service:external"
GUARDS = {"human:ada": "stale", "agent:bob": "strict", "agent:cy": "off"}
#: The actor whose changes are held.
HOLDER = "agent:dee"
#: Files below a folder of this name have no history, and are not searched.
NO_HISTORY = "node_modules"


class Refused(Exception):
    """The call must fail with one of these errnos."""


class Unspecified(Exception):
    """The step makes no sense here, or the manual leaves its result open. Raised before any change."""


def only_if(condition):
    if not condition:
        raise Unspecified


def name_has_history(path):
    return NO_HISTORY not in parent(path).split("/")


class OneOf(list):
    """Any of these results is right."""

    def __eq__(self, found):
        return found in list(self)

    def __ne__(self, found):
        return not self == found


class Kept(Enum):
    """Whether history holds a revision's content."""

    YES = auto()
    NO = auto()
    #: The manual allows either.
    PERHAPS = auto()


@dataclass(eq=False)
class Revision:
    path: str
    number: int
    identity: int
    #: None for a folder.
    content: bytes | None
    kept: Kept


@dataclass
class Entry:
    identity: int
    revision: int
    author: str
    #: What the file has held since it was last replaced: appends add to this list. None for a folder.
    life: list | None
    #: Whose bytes it holds.
    writers: frozenset
    changed_at: int
    has_history: bool = True

    @property
    def content(self):
        return None if self.life is None else self.life[-1]


@dataclass
class Draft:
    actor: str
    action: str
    content: bytes
    #: Other mounts' appends, which land after it.
    tail: bytes = b""
    overtaken: bool = False


@dataclass
class Handle:
    actor: str
    kind: str
    action: str
    opened_at: str
    path: str
    life: list | None = None
    #: The first of `life` that it may still show.
    first: int = 0
    #: Whether its file was deleted, or moved by someone else.
    loose: bool = False
    #: Whether it has ever been without a grant. A later grant need not bring it back to life.
    lapsed: bool = False
    #: Where its revision had been replaced, if the newer file was then renamed.
    left_at: str | None = None
    #: Whether old content was erased when its mount may not yet have followed the file's appends.
    may_be_erased: bool = False

    @property
    def names(self):
        return filter(None, (self.opened_at, self.left_at, self.path))


@dataclass
class Mount:
    started_at: int = -1
    #: For each path that it has read or replaced, whether nobody else has changed it since.
    fresh: dict = field(default_factory=dict)


class State:
    def __init__(self, top):
        self.top = top
        self.grants = Grants()
        self.entries = {top: Entry(0, 1, OWNER, None, frozenset(), 0)}
        self.last_revision = Counter()
        #: By path and number.
        self.history = {(top, 1): Revision(top, 1, 0, None, Kept.YES)}
        self.last_revision[top] = 1
        #: Pairs of identities: a file in a snapshot, and the one that a restore made of it.
        self.brought_back = []
        #: For a path, the others that its files have been renamed to.
        self.renamed_to = {}
        #: The paths that have lost a file, by a deletion or a rename.
        self.vacated = set()
        #: A cached name of a deleted file goes along when its folder is renamed.
        self._carried_names = set()
        #: By folder and label: the revision of each path.
        self.snapshots = {}
        self.backup = None
        self.mounts = {actor: Mount() for actor in GUARDS}
        self.handles = {}
        self.drafts = {}
        self.rescued = []
        self.is_holding = False
        #: The holder's waiting changes, by path.
        self.held = {}
        #: Audit events, as (actor, what, action, path, detail).
        self.events = []
        self._clock = 0

    def tick(self):
        self._clock += 1
        return self._clock

    def current_revision(self, path):
        return self.history[path, self.entries[path].revision]

    def lacks_history(self, path):
        """Whether the file there has none, or a new one would have none."""
        return not (self.entries[path].has_history if path in self.entries else name_has_history(path))

    def leave_strays_alone(self, *paths):
        """The manual leaves open when a file gets a history after its folder has lost that name."""
        only_if(not any(self.lacks_history(path) and name_has_history(path) for path in paths))

    def leave_owners_files_alone(self, *paths):
        """Those without history are closed to others: see tests/rules/test_owners_files.py."""
        only_if(
            all(self.entries[p].has_history or not self.entries[p].writers & {OWNER, EXTERNAL} for p in paths)
        )

    def is_folder(self, path):
        return path in self.entries and self.entries[path].life is None

    def is_file(self, path):
        return path in self.entries and not self.is_folder(path)

    def folders(self):
        return {path for path, entry in self.entries.items() if entry.life is None}

    def hidden_by_rules(self):
        return {(label, path) for label, rule in self.grants.rules.items() for path in rule.paths}

    def subtree(self, top):
        return sorted(path for path in self.entries if within(path, top))

    def may(self, actor, action, path, whole=None):
        return bool(self.grants.allowing(actor, action, path, whole))

    def own_draft(self, actor, path):
        draft = self.drafts.get(path)
        return draft if draft and draft.actor == actor else None

    def content_for(self, actor, path):
        draft = self.own_draft(actor, path)
        return (draft if draft and not draft.overtaken else self.entries[path]).content

    def exists_for(self, actor, path):
        if not self.grants.resolves(actor, path):
            self.events.append((actor, "hidden", "stat", path, None))
            return False
        return path in self.entries or bool(self.own_draft(actor, path))

    def was_a_file(self, path):
        """A kernel that has the name of a deleted file cached may refuse a call for that file's kind."""
        last = self.history.get((path, self.last_revision[path]))
        return path in self._carried_names or (last is not None and last.content is not None)

    def walk_into(self, actor, folder):
        if folder != self.top:
            self.walk_into(actor, parent(folder))
        if not self.exists_for(actor, folder):
            raise Refused("ENOENT", *["ENOTDIR"] * self.was_a_file(folder))
        if not self.is_folder(folder):
            raise Refused("ENOTDIR")

    def look_up(self, actor, path):
        if path != self.top:
            self.walk_into(actor, parent(path))
        return self.exists_for(actor, path)

    def find(self, actor, path):
        if not self.look_up(actor, path):
            raise Refused("ENOENT")

    def find_file(self, actor, path):
        self.find(actor, path)
        if self.is_folder(path):
            raise Refused("EISDIR")

    def require(self, actor, action, path, whole=None):
        """The grants that allow it. A denial is logged."""
        if action in ("replace", "append", "delete") and self.may(actor, action, path, whole):
            self.leave_owners_files_alone(*self.subtree(path))
        return self.grants.allowing(actor, action, path, whole) or self.deny(actor, action, path)

    def deny(self, actor, action, path, errno="EACCES"):
        self.events.append((actor, "denied", action, path, None))
        raise Refused(errno)

    def allow(self, actor, action, path, grant):
        self.events.append((actor, "allowed", action, path, grant.label))

    def authorize(self, actor, actions, path, whole=None):
        """The oldest grant that fits is the one that is logged."""
        chosen = [(action, self.require(actor, action, path, whole)[0]) for action in actions.split()]
        for action, grant in chosen:
            self.allow(actor, action, path, grant)

    def is_informed(self, actor, path):
        mount, entry = self.mounts[actor], self.entries[path]
        if path in mount.fresh:
            return mount.fresh[path]
        return GUARDS[actor] != "strict" or (entry.writers == {actor} and entry.changed_at < mount.started_at)

    def is_stale(self, actor, path):
        guarded = GUARDS[actor] != "off" and self.may(actor, "read", path)
        if not guarded or self.is_informed(actor, path):
            return False
        self.leave_strays_alone(path)
        return self.entries[path].has_history

    def check_unreserved(self, *tops, errno="ESTALE"):
        if any(within(path, top) for path in self.drafts for top in tops):
            raise Refused(errno)

    def leave_own_drafts_alone(self, actor, *tops):
        """How calls on one mount mix with its open files is for the POSIX check."""
        if any(self.own_draft(actor, path) and within(path, top) for path in self.drafts for top in tops):
            raise Unspecified

    def put(self, author, path, life, *, identity=None, writers=None, has_history=None):
        """A new revision, which no mount has seen."""
        before = self.entries.get(path)
        if has_history is None:
            has_history = life is None or name_has_history(path) or not self.lacks_history(path)
        if before and not has_history and not writers:
            # Written in place, it still holds the others' work.
            writers = before.writers | {author}
        self.last_revision[path] += 1
        entry = self.entries[path] = Entry(
            before.identity if before else identity or self.tick(),
            self.last_revision[path],
            author,
            life,
            writers or frozenset([author]),
            self.tick(),
            has_history,
        )
        kept = Kept.YES if has_history else Kept.NO
        self.history[path, entry.revision] = Revision(
            path, entry.revision, entry.identity, entry.content, kept
        )
        self.grants.note_revision(path, entry.content)
        if before and not before.has_history and has_history:
            self.history[path, before.revision].kept = Kept.PERHAPS
        for mount in self.mounts.values():
            if path in mount.fresh:
                mount.fresh[path] = False

    def save(self, actor, action, path, content, *, in_place=True):
        """Through the actor's mount. Its own open files follow a save in place; all others do not."""
        before = self.entries.get(path)
        if before is None or before.content != content:
            self.put(actor, path, [content])
            for handle in self.handles_on(path):
                if handle.actor == actor and in_place and before and handle.life is before.life:
                    handle.life, handle.first = self.entries[path].life, 0
                elif handle.actor == actor and in_place and handle.life is None:
                    handle.life = self.entries[path].life
        if not in_place:
            self.loosen(path, actor)
        self.mounts[actor].fresh[path] = True
        self.log_change(actor, action, path)

    def extend(self, author, path, data):
        before = self.entries[path]
        before.life.append(before.content + data)
        self.put(author, path, before.life, writers=before.writers | {author})
        if draft := self.drafts.get(path):
            draft.tail += data

    def add_to(self, actor, action, path, data):
        """Appending neither clears the guard nor trips it."""
        knowledge = self._knowledge(actor, path)
        self.extend(actor, path, data)
        self._learn(actor, path, knowledge)
        self.log_change(actor, action, path)

    def keep_for_undo(self, actor, path, kept=Kept.YES):
        """A file without history is about to be destroyed. Its own writer's need not be kept."""
        if self.is_file(path) and self.lacks_history(path):
            is_anothers = self.entries[path].writers != {actor}
            self.current_revision(path).kept = kept if is_anothers else Kept.PERHAPS

    def remove(self, actor, path):
        del self.entries[path]
        self.vacated.add(path)
        self.loosen(path)
        if actor in self.mounts:
            self.mounts[actor].fresh.pop(path, None)

    def move(self, actor, source, target):
        self.loosen(target)
        for path in {*self.last_revision, *self._carried_names} - self.entries.keys():
            if within(path, source) and self.was_a_file(path):
                self._carried_names.add(moved(path, source, target))
        for path in self.subtree(source):
            entry, new = self.entries[path], moved(path, source, target)
            knowledge = self._knowledge(actor, path) if actor in self.mounts else None
            followers = [each for each in self.handles_on(path) if each.actor == actor]
            self.renamed_to.setdefault(path, set()).add(new)
            self.remove(actor, path)
            self.put(
                actor,
                new,
                entry.life,
                identity=entry.identity,
                writers=entry.writers,
                has_history=None if path == source and not entry.has_history else entry.has_history,
            )
            if actor in self.mounts:
                self._learn(actor, new, knowledge)
            for handle in followers:
                handle.path, handle.loose = new, handle.life is not entry.life
                handle.left_at = path if handle.loose else None
        self.grants.follow(source, target)
        self.note_lapses()

    def note_lapses(self):
        for handle in self.handles.values():
            handle.lapsed |= not self.may(handle.actor, handle.action, handle.opened_at)
            # The kernel does not say which of a file's descriptors it asks for, so any may be the one logged.
            for path in handle.names:
                if not self.may(handle.actor, handle.action, path):
                    self.events.append((handle.actor, "optional", handle.action, path, None))

    def handles_on(self, path):
        return [handle for handle in self.handles.values() if handle.path == path and not handle.loose]

    def holds_replaced_file(self, actor):
        return any(self.is_replaced(handle) for handle in self.handles.values() if handle.actor == actor)

    def is_replaced(self, handle):
        entry = self.entries.get(handle.path)
        return handle.loose or entry is None or entry.life is not handle.life

    def check_free_to_change(self, path, content):
        only_if(self.is_folder(parent(path)) and path not in self.drafts)
        only_if(path not in self.entries or (content is not None and self.is_file(path)))

    def leave_guesses_alone(self, source, target):
        """A tagged note that gets a name that is no note's stays hidden by a guess: see tests/rules."""
        only_if(
            not self.is_file(source)
            or target.endswith(".md")
            or not has_tag(source, self.entries[source].content)
        )

    def check_outside_rename(self, source, target):
        self.leave_guesses_alone(source, target)
        # So may a file that is renamed to a deleted note's name, if it passes for an earlier revision.
        only_if(not self.grants.is_tagged(target))
        # So does whatever is taken out of a hidden folder.
        only_if(
            not any(within(parent(source).lower(), each.lower()) for each in self.grants.hidden_folders())
        )
        only_if(source in self.entries and not within(target, source))
        self.check_free_to_change(target, None)
        only_if(not any(within(each, source) for each in self.drafts))
        # Starting its history may take a revision of its own.
        only_if(not (self.lacks_history(source) and name_has_history(target)))

    def loosen(self, path, actor=None):
        for handle in self.handles_on(path):
            handle.loose = actor in (None, handle.actor)

    def log_change(self, actor, action, path):
        self.events.append((actor, "changed", action, path, self.entries[path].revision))

    def _knowledge(self, actor, path):
        if GUARDS[actor] == "strict" and self.is_informed(actor, path):
            return True
        return self.mounts[actor].fresh.get(path)

    def _learn(self, actor, path, knowledge):
        self.mounts[actor].fresh.pop(path, None)
        if knowledge is not None:
            self.mounts[actor].fresh[path] = knowledge
