"""A transaction whose changes wait for the owner. It writes only its actor's held files."""

from contextlib import closing

from sharedosfs.errors import Denied, NoSpace, NotPermitted, SplitAuthority
from sharedosfs.policy.paths import StorePath, show_path
from sharedosfs.store.content import blobs
from sharedosfs.store.engine import Engine, Step, Tree
from sharedosfs.store.held.held_files import HeldFile, advance_count, count_of, renumbered
from sharedosfs.store.held.overlay import OverlaidCatalog, Overlay
from sharedosfs.store.records import FILE, FOLDER, PERMISSION_BITS, Claim, Entry, Operation
from sharedosfs.store.transaction import Transaction, new_id

#: What one actor may have waiting.
MAX_FILES = 5_000
MAX_BYTES = 1 << 30


def not_holdable(path: StorePath) -> NotPermitted:
    return NotPermitted(
        f"your changes to {show_path(path)} wait for the owner's review, but such a file is written in place "
        "and has no history, so they cannot wait; work on it elsewhere, or ask the owner to lift the hold"
    )


def hidden_from_its_author(path: StorePath) -> Denied:
    return Denied(f"your version of {show_path(path)} waits for review, and a rule hides it from you")


def check_room(overlay: Overlay, path: StorePath, size: int) -> None:
    """Refuse a new version of this size if too much of the actor's would wait."""
    replaced = {
        file.file_id: file for file in (overlay.occupants.get(path), overlay.vacated.get(path)) if file
    }
    freed = sum(file.entry.size for file in replaced.values() if file.entry)
    if len(overlay.files) - len(replaced) >= MAX_FILES or size + overlay.size - freed > MAX_BYTES:
        raise NoSpace(
            f"at most {MAX_FILES:,} files and {MAX_BYTES >> 20:,} MiB of yours can wait for review; "
            "ask the owner to run `mountctl review`"
        )


class HeldTransaction(OverlaidCatalog, Transaction):
    """Takes the place of the real transaction for one call's mutations, and commits with it."""

    def __init__(self, engine: Engine, real: Transaction, overlay: Overlay) -> None:
        """`overlay` is changed along with the store."""
        Transaction.__init__(self, real.writer, real.author, real.now_ns, Tree(), plain_is_done=True)
        self.overlay = overlay
        self.audit = real.audit
        self._engine = engine
        self._real = real
        self._group = new_id()
        #: The files whose version is new, by id.
        self.written: set[str] = set()
        self._joined_groups: set[str] = set()

    def take_over(self, entry: Entry) -> None:
        """Go on showing the actor a file that has just been removed for everyone."""
        self._store(self._new_file(new_id(), None), entry)

    def put_claim(self, claim: Claim) -> None:
        self._real.put_claim(claim._replace(held=True))

    def drop_claim(self, claim: Claim) -> None:
        self._real.drop_claim(claim)

    def set_attributes(self, before: Entry, after: Entry) -> Entry:
        if before.kind == FILE and not before.versioned:
            raise not_holdable(before.path)
        return self._keep(self._file_of(before), after._replace(mode=after.mode & PERMISSION_BITS, stamp=()))

    def remove(self, entry: Entry) -> None:
        self._store(self._file_of(entry), None)

    def move(self, source: Entry, target: StorePath, *, file_id: str | None = None) -> Entry:
        if source.kind == FOLDER:
            raise SplitAuthority(
                f"changes in {show_path(source.path)} or at {show_path(target)} wait for the owner's review, "
                "so the folder cannot be renamed in one step; move its files one by one",
                "held",
            )
        replaced = self.entry(target)
        # Its row then has no version, and the new one takes that row over if it has the same id.
        self.remove(source)
        moved = source._replace(path=target, id=file_id or (replaced.id if replaced else source.id))
        return self._put(replaced, moved, Operation.MOVE_IN, None, source)

    def finish(self) -> None:
        """Join the groups of the files that this commit changed, since they now depend on each other."""
        for file in list(self.overlay.files.values()) if self._joined_groups else ():
            if file.group in self._joined_groups:
                self._save(file._replace(group=self._group))
        self.overlay.count = count_of(self.writer, self.author)

    def _put(
        self,
        before: Entry | None,
        after: Entry,
        operation: Operation | None,
        step: Step | None,
        moved_from: Entry | None = None,
    ) -> Entry:
        if after.kind == FILE and not (after.versioned and after.blob):
            raise not_holdable(after.path)
        file = self._file_of(before) if before else self._file_for_new(after)
        entry = renumbered(self.writer, self.author, after._replace(id=file.file_id))
        if operation == Operation.APPEND and before:
            is_all_own = before.sole_author == self.author
            entry = entry._replace(rewritten=before.rewritten, sole_author=self.author if is_all_own else "")
        elif operation != Operation.MOVE_IN:
            entry = entry._replace(sole_author=self.author)
        check_room(self.overlay, entry.path, entry.size)
        self.written.add(file.file_id)
        return self._keep(file, entry)

    def _file_of(self, shown: Entry) -> HeldFile:
        """The row for a file that the actor sees. Its next version builds on whatever it was shown."""
        file = self.overlay.occupants.get(shown.path)
        if file is None:
            return self._new_file(shown.id, shown)
        if file.merge and file.merge.entry and file.merge.shared:
            self._drop(file)
            return file._replace(file_id=self._free_id(file.merge.shared.id), base=file.merge.shared)
        return file

    def _file_for_new(self, entry: Entry) -> HeldFile:
        """The row for something put at a free name. Deleting a file and making it again is one edit."""
        if entry.path in self.overlay.occupants:
            raise hidden_from_its_author(entry.path)
        was_here, same_id = self.overlay.vacated.get(entry.path), self.overlay.files.get(entry.id)
        for file in (was_here, same_id):
            if file and file.base and file.entry is None and file.base.kind == entry.kind:
                return file
        # Neither could be accepted without the other.
        if was_here:
            self._joined_groups.add(was_here.group)
        return self._new_file(new_id() if same_id else entry.id, None)

    def _new_file(self, file_id: str, base: Entry | None) -> HeldFile:
        row_id = self._free_id(file_id)
        return HeldFile(self.author, row_id, base, base, self._group, 0, self.now_ns, self.now_ns)

    def _free_id(self, file_id: str) -> str:
        """A file has two rows if someone has renamed it while a change waits under its old name."""
        return f"{file_id}+{new_id()}" if file_id in self.overlay.files else file_id

    def _keep(self, file: HeldFile, entry: Entry) -> Entry:
        """Store a version, unless it brings the file back to what everyone has. Returns what is shown."""
        base = file.base
        if (
            base
            and self._is_same(base, entry)
            and (shared := self._real.entry(base.path))
            and shared.seq == base.seq
        ):
            self._drop(file)
            return shared
        entry = entry._replace(id=base.id) if base else entry
        self._store(file, entry)
        return entry

    def _store(self, file: HeldFile, entry: Entry | None) -> None:
        if file.base is None and entry is None:
            self._drop(file)
            return
        if entry is None and file.file_id not in self.overlay.files:
            check_room(self.overlay, file.path, 0)
        if file.group != self._group:
            self._joined_groups.add(file.group)
        number = advance_count(self.writer, self.author)
        saves = (*file.saves[:1], self._real.save)
        self._save(
            file._replace(
                entry=entry, group=self._group, number=number, time_ns=self.now_ns, merge=None, saves=saves
            )
        )

    def _save(self, file: HeldFile) -> None:
        self._real.put_held(file)
        self.overlay.put(file)

    def _drop(self, file: HeldFile) -> None:
        if file.file_id in self.overlay.files:
            self._real.drop_held(file)
            self.overlay.drop(file.file_id)

    def _is_same(self, base: Entry, entry: Entry) -> bool:
        if any(getattr(base, name) != getattr(entry, name) for name in ("path", "size", "mode", "xattrs")):
            return False
        if base.blob == entry.blob:
            return True
        # Content that was appended to has an id that is not its hash.
        if not (base.blob and entry.blob) or blobs.is_sha256(base.blob):
            return False
        with closing(blobs.Blob(self._engine, base.blob)) as content:
            return blobs.sha256_of(content) == entry.blob
