"""The model's grants, written from the manual's rules. It shares no code with the product."""

from dataclasses import dataclass, field, replace

READER = "list,stat,read,search,grep"
EDITOR = f"{READER},create,replace,append,delete"
EVERY_ACTION = f"{EDITOR},snapshot:create,snapshot:list,snapshot:restore"
TAG = "hid"


def within(path, top):
    return path == top or path.startswith(f"{top}/")


def parent(path):
    return path.rpartition("/")[0]


def moved(path, source, target):
    return target + path[len(source) :]


def has_tag(path, content):
    is_read = path.endswith(".md") or "node_modules" not in path.split("/")[:-1]
    return is_read and content is not None and f"#{TAG} ".encode() in content


@dataclass
class Rule:
    #: None for the tag.
    first_path: str | None
    #: Where its path is and has been; for the tag, the paths whose last revision had it.
    paths: set
    only: tuple
    unless: tuple

    @property
    def is_of_tag(self):
        return self.first_path is None

    def binds(self, grant):
        line = [grant]
        while line[-1].parent:
            line.append(line[-1].parent)
        return grant.actor not in self.unless and (not self.only or any(g.actor in self.only for g in line))

    def hides(self, path):
        return any(within(path.lower(), each.lower()) for each in self.paths)


@dataclass
class Grant:
    label: int
    actor: str
    path: str
    actions: set
    exact: bool
    excluded: list
    delegable: int
    parent: "Grant | None" = None
    revoked: bool = False
    #: All of the store's, by label.
    rules: dict = field(default_factory=dict)

    @property
    def live(self):
        return not self.revoked and (self.parent is None or self.parent.live)

    @property
    def binding_rules(self):
        return [rule for rule in self.rules.values() if rule.binds(self)]

    def excludes(self, path):
        is_excluded = any(within(path.lower(), each.lower()) for each in self.excluded)
        return is_excluded or any(rule.hides(path) for rule in self.binding_rules)

    def may_hide_in(self, folder):
        """A tag could hide a note anywhere."""
        paths = [*self.excluded, *(each for rule in self.binding_rules for each in rule.paths)]
        return any(rule.is_of_tag for rule in self.binding_rules) or any(
            parent(each).lower() == folder.lower() for each in paths
        )

    def covers(self, path):
        return (path == self.path if self.exact else within(path, self.path)) and not self.excludes(path)

    def has_exclusion_in(self, folder):
        return any(within(each.lower(), folder.lower()) for each in self.excluded)

    def covers_whole(self, path, held):
        """`held` is what the folder holds, or is about to."""
        is_whole = self.covers(path) and not self.exact and not self.has_exclusion_in(path)
        return is_whole and all(map(self.covers, held))

    def reaches(self, path):
        """It covers the path, or names one below it."""
        return self.covers(path) or (within(self.path, path) and not self.excludes(path))

    def lists(self, path):
        return "list" in self.actions and self.covers(parent(path)) and not self.excludes(path)

    def can_derive(self, child):
        fits = (
            replace(self, rules={}).covers(child.path)
            and (child.exact or not self.exact)
            and child.actions <= self.actions
        )
        return self.live and fits and child.delegable < self.delegable


class Grants(dict):
    """By label, oldest first."""

    def __init__(self):
        self.rules = {}

    def of(self, actor):
        return [grant for grant in self.values() if grant.actor == actor and grant.live]

    def allowing(self, actor, action, path, whole=None):
        """For a whole folder, `whole` lists the paths in it that must not be hidden."""
        return [
            grant
            for grant in self.of(actor)
            if action in grant.actions
            and (grant.covers(path) if whole is None else grant.covers_whole(path, whole))
        ]

    def resolves(self, actor, path):
        return any(grant.reaches(path) or grant.lists(path) for grant in self.of(actor))

    def named_in(self, actor, folder):
        """The next segments of the paths written in the actor's own grants."""
        below = [grant.path for grant in self.of(actor) if grant.reaches(folder) and grant.path != folder]
        return {path[len(folder) + 1 :].split("/")[0] for path in below if within(path, folder)}

    def lists_everything(self, actor, folder):
        return any(not grant.may_hide_in(folder) for grant in self.allowing(actor, "list", folder))

    def follow(self, source, target):
        """An exclusion follows a rename, and its old place stays excluded."""
        for grant in self.values():
            inside = [each for each in grant.excluded if within(each.lower(), source.lower())]
            grant.excluded += {moved(each, source, target) for each in inside} - {*grant.excluded}
        for rule in self.rules.values():
            inside = [each for each in rule.paths if within(each.lower(), source.lower())]
            rule.paths |= set() if rule.is_of_tag else {moved(each, source, target) for each in inside}

    def note_revision(self, path, content):
        for rule in self.rules.values():
            if rule.is_of_tag:
                (rule.paths.add if has_tag(path, content) else rule.paths.discard)(path)

    def is_tagged(self, path):
        return any(rule.is_of_tag and path in rule.paths for rule in self.rules.values())

    def hidden_folders(self):
        """The paths of exclusions and rules."""
        by_rule = (path for rule in self.rules.values() if not rule.is_of_tag for path in rule.paths)
        return [*by_rule, *(path for grant in self.values() for path in grant.excluded)]
