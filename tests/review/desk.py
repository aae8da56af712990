"""An owner with two agents, a and b, who may do anything in Wiki and Memory."""

from sharedosfs import Store
from sharedosfs.admin import review
from sharedosfs.admin.access import rules
from sharedosfs.gateway.ops import reads
from sharedosfs.policy.paths import format_path, parse_path
from sharedosfs.policy.rules import RuleKind

EVERY_ACTION = "editor,snapshot:list,snapshot:restore"


def numbered(count, **changed):
    """Lines `1` to `count`, but for those given as `l3="three"`. None leaves one out."""
    lines = (changed.get(f"l{number}", str(number)) for number in range(1, count + 1))
    return "".join(f"{line}\n" for line in lines if line is not None)


class Desk:
    def __init__(self, world):
        self.world, self.store = world, world.store
        self.grants = {
            (name, root): world.grant(f"agent:{name}", root, EVERY_ACTION)
            for name in "ab"
            for root in ("Wiki", "Memory")
        }
        self.api = Store(world.store.folder)
        self.owner, self.a, self.b = (
            self.api.as_actor(actor, guard="off") for actor in ("human:owner", "agent:a", "agent:b")
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.api.close()

    def hold(self, *selectors):
        rules.add_rules(self.store, RuleKind.HOLD, selectors)

    def changes(self, **options):
        return review.changes(self.store, **options)

    def summary(self):
        return [(each["author"], each["kind"], each["path"]) for each in self.changes()]

    def only(self, **options):
        (change,) = self.changes(with_diff=True, **options)
        return change

    def accept(self, change=None, **options):
        return review.accept(self.store, [change["id"]] if change else [], **options)

    def reject(self, change=None, **options):
        return review.reject(self.store, [change["id"]] if change else [], **options)

    def reopen(self, change):
        return review.reopen(self.store, change["id"])

    def blame(self, path):
        """Each line as `text author`, with `?` after an author who has not been accepted."""
        return [
            f"{line['text']} {line['author'].partition(':')[2]}{'' if line['accepted'] else '?'}"
            for line in review.blame(self.store, parse_path(path))
        ]

    def tree(self):
        """Everything in the store: a file's bytes, a link's target, or None for a folder."""
        reads.list_folder(self.world.owner, ("Wiki",))
        with self.store.read() as catalog:
            entries = [entry for entry in catalog.walk(()) if len(entry.path) > 1]
        return {
            format_path(entry.path): self.store.read_bytes(entry)
            if entry.kind == "file"
            else entry.link_target or None
            for entry in entries
        }
