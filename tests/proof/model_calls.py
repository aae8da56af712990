"""What each call must give, by the manual. `real_calls.py` makes the same calls on real mounts."""

from tests.proof.model_grants import EVERY_ACTION, Grant, Rule, has_tag, moved, parent, within
from tests.proof.model_state import (
    EXTERNAL,
    GUARDS,
    NO_HISTORY,
    OWNER,
    Draft,
    Handle,
    Kept,
    OneOf,
    Refused,
    name_has_history,
    only_if,
)
from tests.proof.model_upkeep import Upkeep

_SHOW_SIZE = ("stat", "read", "replace", "append")


def temporary_name(path):
    return f"{path}.tmp"


def overwritten(content, offset, data):
    return content[:offset] + data + content[offset + len(data) :]


class Model(Upkeep):
    # Looking

    def read(self, actor, path):
        only_if(not self.is_folder(path))
        self.find(actor, path)
        self.authorize(actor, "read", path)
        self.mounts[actor].fresh[path] = True
        return self.content_for(actor, path)

    def stat(self, actor, path):
        self.find(actor, path)
        if self.is_folder(path):
            return "folder", 0, 1
        draft = self.own_draft(actor, path)
        shown = (draft and not draft.overtaken) or any(self.may(actor, each, path) for each in _SHOW_SIZE)
        return "file", len(self.content_for(actor, path)) if shown else 0, 1

    def access(self, actor, path):
        only_if(not self.is_folder(path))
        try:
            self.find(actor, path)
        except Refused:
            return False, False, False
        writable = self.may(actor, "replace", path) or self.may(actor, "append", path)
        return True, self.may(actor, "read", path), writable

    def xattrs(self, actor, path):
        only_if(self.is_file(path) and not self.own_draft(actor, path))
        self.find(actor, path)
        self.require(actor, "stat", path)
        actions = {action for action in EVERY_ACTION.split(",") if self.may(actor, action, path)}
        return self.entries[path].revision, self.entries[path].author, actions

    def listdir(self, actor, path):
        self.walk_into(actor, path)
        inside = {*self.entries, *(each for each in self.drafts if self.own_draft(actor, each))}
        names = {each.rpartition("/")[2] for each in inside if parent(each) == path}
        named = self.grants.named_in(actor, path)
        if named and not self.may(actor, "list", path):
            self.events.append((actor, "optional", "list", path, None))
            return {name for name in names & named if self.grants.resolves(actor, f"{path}/{name}")}
        self.authorize(actor, "list", path)
        return {name for name in names if self.grants.resolves(actor, f"{path}/{name}")}

    def find_word(self, actor, action, folder, word):
        """The current revisions that `search` or `grep` finds."""
        self.walk_into(actor, folder)
        if not any(action in grant.actions and grant.reaches(folder) for grant in self.grants.of(actor)):
            self.deny(actor, action, folder)
        self.events.append((actor, "allowed", action, folder, None))
        return {
            (path, self.entries[path].revision)
            for path in filter(self.is_file, self.subtree(folder))
            if self.may(actor, action, path) and word.encode() in self.entries[path].content
            if name_has_history(path) or (action == "grep" and NO_HISTORY in folder.split("/"))
        }

    def _leave_hidden_pasts_alone(self, actor, *paths):
        """A name that was renamed to a hidden file may have been its draft: see test_hidden_past.py."""
        later = [new for path in paths for new in self.renamed_to.get(path, ())]
        only_if(all(self.may(actor, "read", new) for new in later))
        # Under a tag, the past of a name goes with the notes that have had it: see tests/rules.
        only_if(not self._is_under_a_tag(actor) or self.vacated.isdisjoint(paths))

    def _is_under_a_tag(self, actor):
        return any(rule.is_of_tag for grant in self.grants.of(actor) for rule in grant.binding_rules)

    def _is_withheld(self, actor, revision):
        """A revision that had the tag stays hidden after the tag has gone."""
        reading = self.grants.allowing(actor, "read", revision.path)
        is_bound = all(any(rule.is_of_tag for rule in grant.binding_rules) for grant in reading)
        return is_bound and has_tag(revision.path, revision.content)

    def read_revision(self, actor, path, number):
        revision = self.history.get((path, number))
        only_if(revision is None or revision.kept is not Kept.PERHAPS)
        self._leave_hidden_pasts_alone(actor, path)
        self.walk_into(actor, parent(path))
        if not self.grants.resolves(actor, path):
            self.deny(actor, "read", path, errno="ENOENT")
        self.require(actor, "read", path)
        self.require(actor, "snapshot:list", path)
        if (
            revision is None
            or revision.content is None
            or revision.kept is Kept.NO
            or self._is_withheld(actor, revision)
        ):
            raise Refused("ENOENT")
        self.authorize(actor, "read snapshot:list", path)
        return revision.content

    # Changing

    def write(self, actor, path, content):
        """As a shell's `>` does."""
        self.leave_own_drafts_alone(actor, path)
        # Without history, a store need not know that the bytes are the same.
        only_if(
            not (self.is_file(path) and self.lacks_history(path) and self.entries[path].content == content)
        )
        action = self._open_to_overwrite(actor, path)
        self.save(actor, action, path, content)

    def _open_to_overwrite(self, actor, path):
        if not self.look_up(actor, path):
            self.authorize(actor, "create", path)
            self.check_unreserved(path)
            return "create"
        self.find_file(actor, path)
        only_if(not self._only_adds(actor, path))
        self.authorize(actor, "replace", path)
        if self.is_stale(actor, path):
            raise Refused("ESTALE")
        self.check_unreserved(path)
        return "replace"

    def _only_adds(self, actor, path):
        return not self.may(actor, "replace", path) and all(
            self.may(actor, action, path) for action in ("read", "append")
        )

    def rewrite(self, actor, path, keeps_start, tail):
        """An appender writes the whole file again, with more at its end."""
        only_if(self.is_file(path) and self._only_adds(actor, path) and path not in self.drafts)
        only_if(self.entries[path].content and not self._is_open_on(actor, path))
        self.leave_strays_alone(path)
        self.find_file(actor, path)
        self.authorize(actor, "read append", path)
        if not keeps_start:
            self.events.append((actor, "optional", "append", path, None))
            raise Refused("EACCES")
        self.add_to(actor, "append", path, tail)

    def _is_open_on(self, actor, path):
        return any(handle.actor == actor for handle in self.handles_on(path))

    def write_expecting(self, actor, path, revision, content):
        only_if(self.is_file(path) and revision and not self._only_adds(actor, path))
        only_if(not self._is_open_on(actor, path) and self.grants.resolves(actor, path))
        self.leave_own_drafts_alone(actor, path)
        self.find(actor, path)
        self.authorize(actor, "replace", path)
        if revision != self.entries[path].revision:
            raise Refused("ESTALE")
        self.check_unreserved(path)
        self.save(actor, "replace", path, content, in_place=False)

    def write_by_rename(self, actor, path, content):
        """As `sed -i` does, where the temporary file is private to the mount."""
        temporary = temporary_name(path)
        only_if(not all(self.may(actor, action, temporary) for action in ("read", "create", "delete")))
        action = "replace" if path in self.entries else "create"
        only_if(self.may(actor, action, path) and not self.is_folder(path) and path not in self.drafts)
        self.look_up(actor, temporary)
        # An exclusion of a file covers its temporary names too.
        self.events.append((actor, "optional", "stat", temporary, None))
        self.authorize(actor, action, path)
        if action == "replace" and self.is_stale(actor, path):
            self.rescued.append((path, content))
            raise Refused("ESTALE")
        self.keep_for_undo(actor, path)
        self.save(actor, action, path, content, in_place=False)

    def append(self, actor, path, data):
        self.leave_own_drafts_alone(actor, path)
        self.add_to(actor, self._open_to_append(actor, path), path, data)

    def _open_to_append(self, actor, path):
        self.leave_strays_alone(path)
        self.find_file(actor, path)
        by_replacing = self.may(actor, "replace", path) and not self.may(actor, "append", path)
        action = "replace" if by_replacing else "append"
        self.authorize(actor, action, path)
        return action

    def truncate(self, actor, path, size):
        only_if(self.is_file(path) and size < len(self.entries[path].content))
        self.leave_own_drafts_alone(actor, path)
        self.find(actor, path)
        self.require(actor, "replace", path)
        self.write(actor, path, self.entries[path].content[:size])

    def mkdir(self, actor, path):
        if self.look_up(actor, path):
            raise Refused("EEXIST")
        self.authorize(actor, "create", path)
        self.check_unreserved(path, errno="EEXIST")
        self.put(actor, path, None)

    def unlink(self, actor, path):
        self.leave_own_drafts_alone(actor, path)
        self.find_file(actor, path)
        self.authorize(actor, "delete", path)
        self.check_unreserved(path)
        self.log_change(actor, "delete", path)
        self.keep_for_undo(actor, path)
        self.remove(actor, path)

    def rmdir(self, actor, path):
        only_if(not any(within(each, path) for each in self.drafts))
        self.walk_into(actor, path)
        self.authorize(
            actor,
            "delete",
            path,
            whole=None if self.grants.lists_everything(actor, path) else self.subtree(path),
        )
        if len(self.subtree(path)) > 1:
            raise Refused("ENOTEMPTY")
        self.remove(actor, path)

    def rename(self, actor, source, target):
        only_if(not within(source, target) and not within(target, source))
        only_if(not any(within(each, target) for each in self.drafts) or self.is_file(target))
        self.leave_own_drafts_alone(actor, source, target)
        self.leave_guesses_alone(source, target)
        self.walk_into(actor, parent(source))
        self.walk_into(actor, parent(target))
        if not self.look_up(actor, source):
            self.events.append((actor, "optional", "stat", target, None))
            raise Refused("ENOENT", *["EISDIR"] * (self.was_a_file(source) and self.is_folder(target)))
        replaces, whole = self.look_up(actor, target), self.is_folder(source)
        if replaces and whole != self.is_folder(target):
            raise Refused("ENOTDIR" if whole else "EISDIR")
        stale = replaces and not whole and self.is_stale(actor, target)
        only_if(not stale or self.entries[source].content != self.entries[target].content)
        needs = [("read", source), ("delete", source), ("replace" if replaces else "create", target)]
        # What the grants themselves refuse comes before what the folder's hidden files do.
        for action, path in needs if whole else ():
            self.require(actor, action, path, [])
        choices = [
            self.require(
                actor,
                action,
                path,
                [moved(each, source, path) for each in self.subtree(source)] if whole else None,
            )
            for action, path in needs
        ]
        shared = [grant for grant in choices[0] if all(grant in others for others in choices)]
        if not shared:
            self.deny(actor, *needs[-1], errno="EACCES" if replaces else "EXDEV")
        for need in needs:
            self.allow(actor, *need, shared[0])
        if stale:
            raise Refused("ESTALE")
        if len(self.subtree(target)) > 1:
            raise Refused("ENOTEMPTY")
        self.keep_for_undo(actor, target, Kept.PERHAPS)
        self.check_unreserved(source, target)
        self.keep_for_undo(actor, target)
        self.move(actor, source, target)
        self.log_change(actor, *needs[-1])

    # Open files

    def open(self, actor, slot, path, kind, data):
        """To read, to append, or to overwrite with `data`."""
        only_if(slot not in self.handles and not self.is_folder(path))
        # Whether others see writes to such a file before its close depends on the engine.
        only_if(not self.lacks_history(path))
        only_if(kind == "read" or not self.own_draft(actor, path))
        action = "read"
        if kind == "read":
            self.read(actor, path)
        elif kind == "append":
            action = self._open_to_append(actor, path)
        else:
            only_if(GUARDS[actor] != "off")
            action = self._open_to_overwrite(actor, path)
            self.drafts[path] = Draft(actor, action, data)
        life = self.entries[path].life if path in self.entries else None
        self.handles[slot] = Handle(actor, kind, action, path, path, life, len(life or "-") - 1)

    def _handle(self, slot, kind):
        only_if(slot in self.handles and self.handles[slot].kind == kind)
        return self.handles[slot]

    def _check_still_allowed(self, handle):
        allowed = {self.may(handle.actor, handle.action, path) for path in handle.names}
        only_if(len(allowed) == 1)
        if not allowed.pop():
            raise Refused("EACCES")
        only_if(not handle.lapsed)

    def read_open(self, slot):
        handle = self._handle(slot, "read")
        # The kernel answers a read of an empty file by itself.
        only_if(not handle.lapsed or b"" not in (handle.life or ()))
        self._check_still_allowed(handle)
        entry, draft = self.entries.get(handle.path), self.own_draft(handle.actor, handle.path)
        only_if(not (draft and draft.overtaken))
        if handle.loose or (entry and entry.life is not handle.life):
            only_if(handle.life and not draft)
            return OneOf([*handle.life[handle.first :], *["EIO"] * handle.may_be_erased])
        return self.content_for(handle.actor, handle.path)

    def append_open(self, slot, data):
        handle = self._handle(slot, "append")
        actor, path = handle.actor, handle.path
        only_if(not handle.loose and path == handle.opened_at and not self.own_draft(actor, path))
        self._check_still_allowed(handle)
        self.add_to(actor, handle.action, path, data)

    def write_open(self, slot, offset, data):
        draft = self.drafts[self._handle(slot, "write").path]
        only_if(offset <= len(draft.content))
        if not self.is_sound(slot):
            draft.overtaken = True
            raise Refused("EACCES")
        draft.content = overwritten(draft.content, offset, data)

    def sync_and_write(self, slot, data):
        handle = self._handle(slot, "write")
        draft = self.drafts[handle.path]
        only_if(self.is_sound(slot) and not draft.overtaken)
        # A writer that hides the note from itself loses its descriptor: see test_regressions.py.
        only_if(not (self._is_under_a_tag(handle.actor) and has_tag(handle.path, draft.content + draft.tail)))
        self._publish(handle.path, draft)
        # Others' appends stay behind the draft, where its writer cannot overwrite them unseen.
        draft.content = overwritten(draft.content, 0, data)

    def is_sound(self, slot):
        """Whether a file that is open to write still has its grant."""
        handle = self.handles[slot]
        return handle.kind != "write" or self.may(handle.actor, self.drafts[handle.path].action, handle.path)

    def close(self, slot):
        only_if(slot in self.handles)
        sound, handle = self.is_sound(slot), self.handles.pop(slot)
        if handle.kind != "write":
            return None
        draft = self.drafts.pop(handle.path)
        if sound and not draft.overtaken:
            return self._publish(handle.path, draft)
        self.rescued.append((handle.path, draft.content))
        self.events.append((handle.actor, "optional", draft.action, handle.path, None))
        for other in self.handles_on(handle.path):
            if other.actor == handle.actor:
                other.life, other.loose = None, True
        return "ESTALE" if sound else OneOf([None, "EACCES", "ESTALE"])

    def _publish(self, path, draft):
        changes = path not in self.entries or self.entries[path].content != draft.content + draft.tail
        self.save(draft.actor, draft.action, path, draft.content + draft.tail)
        if draft.tail and changes:
            self.mounts[draft.actor].fresh[path] = False

    # Snapshots

    def snapshot(self, actor, folder, label):
        only_if((folder, label) not in self.snapshots)
        self.leave_strays_alone(*self.subtree(folder))
        self.walk_into(actor, folder)
        if not self.may(actor, "snapshot:create", folder):
            self.require(actor, "snapshot:list", folder)
        self.authorize(actor, "snapshot:create", folder, whole=self.subtree(folder))
        self.snapshots[folder, label] = {
            path: self.current_revision(path) for path in self.subtree(folder) if not self.lacks_history(path)
        }

    def read_snapshot(self, actor, folder, label, path):
        held = self.snapshots.get((folder, label), {})
        only_if(path in held and held[path].content is not None and held[path].kept is not Kept.PERHAPS)
        only_if(self.may(actor, "snapshot:list", folder))
        self._leave_hidden_pasts_alone(actor, path)
        self.walk_into(actor, folder)
        between = [each for each in held if within(path, each)]
        if not self.may(actor, "read", path) or not all(
            self.may(actor, "snapshot:list", each) for each in between
        ):
            return OneOf(["ENOENT", "EACCES"])
        if held[path].kept is Kept.NO or self._is_withheld(actor, held[path]):
            self.events.append((actor, "optional", "read", path, None))
            raise Refused("ENOENT")
        self.authorize(actor, "read snapshot:list", path)
        return held[path].content

    def restore(self, actor, folder, label):
        """As the command line does it, outside any mount."""
        only_if((folder, label) in self.snapshots and self.is_folder(folder))
        only_if(self.grants.resolves(actor, folder) and not any(within(each, folder) for each in self.drafts))
        held = self.snapshots[folder, label]
        self._leave_hidden_pasts_alone(actor, *held)
        only_if(all(revision.kept is not Kept.PERHAPS for revision in held.values()))
        spared = {
            path
            for path in {*held, *self.subtree(folder)}
            if self._restore_spares(path, held.get(path))
            or not all(
                self.may(actor, action, path) for action in ("read", "snapshot:list", "snapshot:restore")
            )
            or (path in held and self._is_withheld(actor, held[path]))
        }
        wanted = {path: revision for path, revision in held.items() if path not in spared}
        # A note that goes back to before its tag may stay hidden: see tests/rules.
        only_if(all(has_tag(path, wanted[path].content) for path in filter(self.grants.is_tagged, wanted)))
        staying = {
            path
            for path in self.subtree(folder)
            if any(within(each, path) for each in spared & self.entries.keys())
        }
        # What is spared may stand in the way of what is wanted, or be the missing folder of it.
        only_if(all(self._is_of_kind(path, held[path]) for path in staying & held.keys()))
        only_if(all(parent(path) in {*wanted, *staying} for path in wanted.keys() - {folder}))
        self.authorize(actor, "read snapshot:list snapshot:restore", folder, whole=[])
        for path in self.subtree(folder):
            if path not in staying and not (path in wanted and self._is_of_kind(path, wanted[path])):
                self.remove(None, path)
        for path, revision in wanted.items():
            if path not in self.entries or self.entries[path].content != revision.content:
                self.put(actor, path, None if revision.content is None else [revision.content])
                self.brought_back.append({revision.identity, self.entries[path].identity})

    def _restore_spares(self, path, held):
        """Files without history, their folders, and paths whose content in the snapshot has been purged."""
        is_folder = held.content is None if held else self.is_folder(path)
        if is_folder and NO_HISTORY in path.split("/"):
            return True
        return (self.is_file(path) and self.lacks_history(path)) or bool(held and held.kept is Kept.NO)

    def _is_of_kind(self, path, revision):
        return self.is_folder(path) == (revision.content is None)

    # The administrator, and other programs

    def grant(self, label, actor, path, actions, exact, excluded, delegable, source):
        only_if(label not in self.grants and (source is None or source in self.grants))
        grant = Grant(
            label,
            actor,
            path,
            {*actions.split(",")},
            exact,
            list(excluded),
            delegable,
            rules=self.grants.rules,
        )
        if source is not None:
            grant.parent = self.grants[source]
            if not grant.parent.can_derive(grant):
                raise Refused("refused")
            grant.excluded += grant.parent.excluded
        self.grants[label] = grant
        self.events.append((OWNER, "changed", "grant.issued", path, label))

    def revoke(self, label):
        only_if(label in self.grants and not self.grants[label].revoked)
        self.grants[label].revoked = True
        self.note_lapses()
        self.events.append((OWNER, "changed", "grant.revoked", self.grants[label].path, label))

    def hide(self, label, path, only, unless):
        """Without a path, the notes that have the tag."""
        rule = Rule(path, {path} if path else set(), only, unless)
        only_if(label not in self.grants.rules and set(only).isdisjoint(unless))
        for (name, number), revision in self.history.items() if not path else ():
            is_last = number == self.last_revision[name]
            if has_tag(name, revision.content):
                # Once its content has gone, the store cannot know what a deleted note's last revision had.
                only_if(name in self.entries or self.history[name, self.last_revision[name]].kept is Kept.YES)
                rule.paths |= {name} if is_last else set()
        # The store would return the rule that it has.
        only_if(
            not any(
                (each.first_path, each.only, each.unless) == (path, only, unless)
                for each in self.grants.rules.values()
            )
        )
        self.grants.rules[label] = rule

    def remove_rule(self, label):
        only_if(label in self.grants.rules)
        del self.grants.rules[label]

    def owner_writes(self, path, content):
        self.check_free_to_change(path, content)
        self.keep_for_undo(OWNER, path, Kept.PERHAPS)
        self.put(OWNER, path, None if content is None else [content])

    def outside_write(self, path, content, in_place, reader):
        """`reader` opens the file at once, before any watcher has had time to see it."""
        only_if(self.is_folder(parent(path)) and not self.is_folder(path))
        only_if(path in self.entries or (path not in self.drafts and not in_place))
        if in_place:
            only_if(len(content) <= len(self.entries[path].content))
            content = overwritten(self.entries[path].content, 0, content)
        self.put(EXTERNAL, path, [content])
        if draft := self.drafts.get(path):
            draft.overtaken = True
        return reader and self.read(reader, path)

    def outside_append(self, path, data):
        only_if(self.is_file(path))
        self.leave_strays_alone(path)
        self.extend(EXTERNAL, path, data)

    def outside_delete(self, path):
        only_if(self.is_file(path) and path not in self.drafts)
        self.remove(EXTERNAL, path)

    def outside_rename(self, source, target):
        self.check_outside_rename(source, target)
        self.move(EXTERNAL, source, target)
