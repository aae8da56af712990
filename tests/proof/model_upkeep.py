"""What the administrator's upkeep must do to the model: `gc`, `purge`, backups and restarts."""

import copy

from tests.proof.model_grants import within
from tests.proof.model_holds import Holds
from tests.proof.model_state import EXTERNAL, GUARDS, Kept, Mount, only_if


class Upkeep(Holds):
    def gc(self):
        """Keeping no days, so that only snapshots hold old content."""
        held = {revision for snapshot in self.snapshots.values() for revision in snapshot.values()}
        for revision in self._past():
            if revision not in held and revision.content is not None:
                revision.kept = Kept.NO
        self.spare_held_bases()
        self._leave_replaced_files_unread()

    def purge(self, top):
        """It follows each file to its other names, and its content to every copy."""
        named = [revision for revision in self.history.values() if within(revision.path, top)]
        only_if(named)
        files = {revision.identity for revision in named}
        kin = self._kin_of(files)
        past = [revision for revision in self._past() if revision.content]
        secrets = {each.content for each in past if each.identity in files and each.kept is Kept.YES}
        doubtful = {each.content for each in past if each.identity in kin and each.kept is not Kept.NO}
        names = {revision.path for revision in self.history.values() if revision.identity in files}
        kin_names = {revision.path for revision in self.history.values() if revision.identity in kin}
        erased = [each for each in self.rescued if within(each[0], top) or each[0] in names]
        only_if(all(each in erased for each in self.rescued if each[0] in kin_names or each[1] in doubtful))
        self.rescued = [each for each in self.rescued if each not in erased]
        for revision in past:
            if revision.content in secrets or revision.identity in files:
                revision.kept = Kept.NO
            elif revision.content in doubtful and revision.kept is Kept.YES:
                revision.kept = Kept.PERHAPS
        for path, held in self.held.items():
            held.is_known &= self.entries.get(path) is held.base
        self._leave_replaced_files_unread()

    def _past(self):
        current = {self.current_revision(path) for path in self.entries}
        return [revision for revision in self.history.values() if revision not in current]

    def _kin_of(self, files):
        """These files, and those that may share an id with them because a restore brought one back."""
        kin = set(files)
        while more := {each for pair in self.brought_back if kin & pair for each in pair} - kin:
            kin |= more
        return kin

    def _leave_replaced_files_unread(self):
        """A descriptor keeps a replaced revision for no longer than the store does."""
        for handle in self.handles.values():
            if handle.kind == "read" and self.is_replaced(handle):
                handle.life, handle.loose = None, True
            elif handle.kind == "read" and handle.life:
                handle.may_be_erased |= len(handle.life) > handle.first + 1

    def back_up(self):
        """While the mounts run. What is being written is not in the backup."""
        self.backup = None
        self.backup = copy.deepcopy(self)
        self.backup.handles, self.backup.drafts = {}, {}

    def restore_backup(self):
        """All that has happened since is gone, revocations included."""
        only_if(self.backup and not self.handles)
        # The clock goes on, since files that are made from now on get ids of their own.
        vars(self).update(vars(self.backup), events=[], _clock=self._clock)
        self._restart()

    def outside_renames_while_nothing_runs(self, renames):
        """The next start finds them all at once, so no two may touch the same path."""
        ends = [path.lower() for rename in renames for path in rename]
        only_if(renames and not self.handles)
        only_if(all(sum(within(end, other) for other in ends) == 1 for end in ends))
        for source, target in renames:
            self.check_outside_rename(source, target)
        for source, target in renames:
            self.move(EXTERNAL, source, target)
        self._restart()

    def remount(self, actor):
        only_if(all(handle.actor != actor for handle in self.handles.values()))
        self.mounts[actor] = Mount(self.tick())

    def _restart(self):
        for actor in GUARDS:
            self.remount(actor)
