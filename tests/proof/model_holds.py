"""A fourth actor, all of whose changes are held. For the other three the model knows nothing of them."""

from dataclasses import dataclass

from tests.proof.model_grants import has_tag, parent, within
from tests.proof.model_state import HOLDER, Entry, Kept, Refused, State, only_if


@dataclass
class Held:
    #: The shared file that it was made from, and the folder that this was in. None for a new file.
    base: Entry | None
    folder: Entry
    base_content: bytes | None
    #: None for a deletion.
    content: bytes | None
    #: Whether the manual still says what its author sees. If not, it can only be rejected.
    is_known: bool = True


class Holds(State):
    def start_holding(self):
        self.is_holding = True

    def _own_version(self, path):
        """The content that the holder sees at a path, or None."""
        only_if(self.is_holding and not self.is_folder(path) and not self.lacks_history(path))
        only_if(self.is_folder(parent(path)))
        # A held file may stand where a folder has been made since.
        only_if(not any(within(path, other) for other in self.held.keys() - {path}))
        held, shared = self.held.get(path), self.entries.get(path)
        if held is None:
            return shared and shared.content
        only_if(held.is_known and held.folder is self.entries[parent(path)])
        if shared is held.base:
            return held.content
        # Two appends merge. Other merges are for tests/review/test_properties.py.
        only_if(shared and held.base and shared.life is held.base.life)
        only_if(held.content and held.content.startswith(held.base_content))
        return shared.content + held.content.removeprefix(held.base_content)

    def _is_hidden_from_holder(self, path, content):
        rules = [rule for grant in self.grants.of(HOLDER) for rule in grant.binding_rules]
        is_tagged = has_tag(path, content) and any(rule.is_of_tag for rule in rules)
        return is_tagged or not self.grants.resolves(HOLDER, path)

    def held_read(self, path):
        content = self._own_version(path)
        # A note that a rule hid when the change was made can stay hidden by its past: see tests/hold.
        only_if(path not in self.held or not has_tag(path, self.held[path].base_content))
        if content is None or self._is_hidden_from_holder(path, content):
            raise Refused("ENOENT", *["ENOTDIR"] * self._may_meet_a_cached_file(path))
        only_if(self.may(HOLDER, "read", path))
        return content, path in self.held

    def _may_meet_a_cached_file(self, path):
        return path != self.top and (
            self.was_a_file(parent(path)) or self._may_meet_a_cached_file(parent(path))
        )

    def _hold(self, action, path, change):
        seen = self._own_version(path)
        only_if(self.may(HOLDER, action, path) and not self._is_hidden_from_holder(path, seen))
        only_if(path not in self.held or not has_tag(path, self.held[path].base_content))
        only_if((seen is None) == (action == "create"))
        # Others' reservations bind held work as they do any other.
        only_if(action == "append" or path not in self.drafts)
        shared = self.entries.get(path)
        base_content, content = shared and shared.content, change(seen)
        if content == base_content:
            self.held.pop(path, None)
        else:
            self.held[path] = Held(shared, self.entries[parent(path)], base_content, content)

    def held_write(self, path, content):
        action = "create" if self._own_version(path) is None else "replace"
        self._hold(action, path, lambda _: content)

    def held_append(self, path, data):
        self._hold("append", path, lambda seen: seen + data)

    def held_unlink(self, path):
        self._hold("delete", path, lambda _: None)

    def accept(self, path):
        only_if(path in self.held and path not in self.drafts)
        content = self._own_version(path)
        del self.held[path]
        if content is None:
            self.remove(HOLDER, path)
        else:
            self.put(HOLDER, path, [content])

    def reject(self, path):
        only_if(path in self.held)
        # Review lists a change where its file is now, which the model does not follow.
        only_if(self.held.keys().isdisjoint(self.renamed_to))
        base = self.held[path].base
        only_if(not (base and self._is_elsewhere_by_a_restore(path, base.identity)))
        del self.held[path]

    def _is_elsewhere_by_a_restore(self, path, identity):
        kin = {each for pair in self.brought_back if identity in pair for each in pair}
        return any(entry.identity in kin for other, entry in self.entries.items() if other != path)

    def waiting(self):
        """Only while each change is known: one whose file has gone may have nothing left to decide."""
        for path in self.held:
            self._own_version(path)
        return set(self.held)

    def spare_held_bases(self):
        """`gc` keeps what a held change was made from, though history need not show it."""
        for held in self.held.values():
            for revision in self.history.values():
                if revision.content and revision.content == held.base_content and revision.kept is Kept.NO:
                    revision.kept = Kept.PERHAPS
