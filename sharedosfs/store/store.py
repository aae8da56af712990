"""A store: its settings, its engine, and this process's drafts."""

import os
import shutil
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import ClassVar, Self

from sharedosfs.errors import (
    AlreadyExists,
    Conflict,
    InvalidInput,
    SharedOSError,
    Unavailable,
    how_to_install,
)
from sharedosfs.platform.files import sync_disk
from sharedosfs.policy.access import NAMESPACE_ID
from sharedosfs.policy.actions import ANY, NAMESPACE
from sharedosfs.policy.addresses import OWNER
from sharedosfs.policy.grants import Capability, Constraints, Grant, Resource
from sharedosfs.policy.paths import StorePath, show_path
from sharedosfs.policy.times import format_instant
from sharedosfs.store import audit
from sharedosfs.store.audit_spool import AuditSpool
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.catalog_cache import CatalogCache
from sharedosfs.store.content import blobs
from sharedosfs.store.content.drafts import Draft, Drafts
from sharedosfs.store.content.open_files import OpenFile, PlainRevision
from sharedosfs.store.content.space import LAST_SPARE_BYTES
from sharedosfs.store.engine import EVERYTHING, Engine, Reader
from sharedosfs.store.grants import StoredGrant
from sharedosfs.store.hiding.contents import Contents
from sharedosfs.store.hiding.file_labels import read_ahead
from sharedosfs.store.records import FOLDER, FORMAT, Entry, pack, unpack
from sharedosfs.store.roots import served_roots
from sharedosfs.store.roots import share_settings as share_settings
from sharedosfs.store.settings import (
    LOCAL_ENGINE,
    STATE_FOLDER,
    Patterns,
    Root,
    Settings,
    check_format,
    check_keepable,
    check_roots,
    load_settings,
    new_settings,
    save_settings,
    settings_file,
)
from sharedosfs.store.transaction import Content, Transaction, new_id, transacting
from sharedosfs.store.upgrade import UNFINISHED_COPY as UNFINISHED_COPY
from sharedosfs.store.upgrade import format_of, judge_again_if_outdated, upgrade_catalog
from sharedosfs.text.labels import Labels

Readable = OpenFile | blobs.Blob


def open_engine(folder: Path, settings: Settings, *, create: bool = False) -> Engine:
    if settings.engine == LOCAL_ENGINE:
        from sharedosfs.store.local.engine import LocalEngine

        return LocalEngine(folder / STATE_FOLDER, settings, create=create)
    if not settings.engine.startswith(("postgresql://", "postgres://")):
        raise InvalidInput("the engine must be `local` or a postgresql:// URL")
    try:
        from sharedosfs.store.postgres.engine import PostgresEngine
    except ImportError as error:
        raise SharedOSError(
            f"the PostgreSQL engine cannot load ({error}); {how_to_install('postgres')}"
        ) from None
    return PostgresEngine(folder / STATE_FOLDER, settings.engine, create=create)


class Store:
    """Shared by all that a process does with one store, since LMDB may be opened only once."""

    _open: ClassVar[dict[Path, "Store"]] = {}
    _opening: ClassVar[threading.Lock] = threading.Lock()

    def __init__(self, folder: Path, settings: Settings, engine: Engine) -> None:
        self.folder = folder
        self.state = folder / STATE_FOLDER
        self.settings = settings
        self.engine = engine
        self.shared_vectors = engine.shared_vectors
        self.drafts = Drafts(self.state / "drafts")
        self.audit_spool = AuditSpool(self.state / "spool")
        self.catalog_cache = CatalogCache(engine, self.drafts.holder)
        #: The search layer keeps its state here, so that the two are dropped together.
        self.search_service: object = None
        self._users = 0
        #: Kept open, so that no other folder can get its inode.
        self._state_descriptor = os.open(self.state, os.O_RDONLY | os.O_DIRECTORY)
        self._state_status = os.fstat(self._state_descriptor)
        self._last_hashed: tuple[bytes | None, bytes] = (None, b"")
        #: How `settings.json` looked when it was last read, and the roots that it had.
        self._settings_stamp: tuple[int, ...] = ()
        self._listed_roots = settings.roots

    @classmethod
    def open(cls, folder: str | os.PathLike[str], *, upgrade: bool = True) -> "Store":
        """Each call needs its own `close`. Without `upgrade`, an earlier format stays as it is."""
        place = Path(folder).expanduser().resolve()
        with cls._opening:
            if place not in cls._open:
                settings = load_settings(place)
                cls._open[place] = cls(place, settings, open_engine(place, settings))
            store = cls._open[place]
            store._users += 1
        try:
            if store.format() < FORMAT and upgrade:
                upgrade_catalog(store.engine, place)
            if store.settings.format < FORMAT and upgrade:
                store.update_settings(store.settings._replace(format=FORMAT))
            if upgrade:
                judge_again_if_outdated(store.engine)
            store.follow_settings()
        except BaseException:
            store.close()
            raise
        return store

    @classmethod
    def create(
        cls,
        folder: str | os.PathLike[str],
        adopt: Mapping[str, Path] | None = None,
        engine: str = LOCAL_ENGINE,
    ) -> "Store":
        """Make a store and take in what its roots hold. A failure leaves nothing behind."""
        place = Path(folder).expanduser().resolve()
        if settings_file(place).exists():
            raise AlreadyExists(f"there is a store at {place} already; use it, or choose another folder")
        if adopt and engine != LOCAL_ENGINE:
            raise InvalidInput(
                "a store in a database has no plain folders to adopt; adopt them in a local store, "
                "then move that with `mountctl store copy`"
            )
        adopted = {name: Path(root).expanduser().resolve() for name, root in (adopt or {}).items()}
        for name, root in adopted.items():
            if not root.is_dir():
                raise InvalidInput(f"cannot adopt {root} as {name}: it is not a folder")
        settings = new_settings(place, adopted, engine)
        wanted = [
            place,
            place / STATE_FOLDER,
            *(root.folder for root in settings.roots.values() if root.folder),
        ]
        made: list[Path] = []
        try:
            for needed in wanted:
                if not needed.is_dir():
                    needed.mkdir(0o700 if needed.name == STATE_FOLDER else 0o777, parents=True)
                    made.append(needed)
            with closing(open_engine(place, settings, create=True)) as new_engine:
                settings = _initialise(new_engine, settings, place)
            save_settings(place, settings)
        except BaseException as error:
            for needed in made:
                shutil.rmtree(needed, ignore_errors=True)
            if isinstance(error, OSError):
                raise SharedOSError(f"cannot make a store at {place}: {error}") from None
            raise
        store = cls.open(place)
        store.notice_outside_edits()
        return store

    def close(self) -> None:
        with self._opening:
            self._users -= 1
            if self._users == 0:
                del self._open[self.folder]
                self.drafts.close()
                self.engine.close()
                os.close(self._state_descriptor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def roots(self) -> Mapping[str, Root]:
        return self.settings.roots

    def update_settings(self, settings: Settings) -> None:
        save_settings(self.folder, settings)
        self._adopt_settings(settings)

    def follow_settings(self) -> None:
        """Catch up with `settings.json`, and with roots that other machines have added or removed."""
        with self.engine.read() as reader:
            self.follow_settings_within(reader)

    def follow_settings_within(self, reader: Reader) -> None:
        self.reread_settings()
        self.settings = self.settings._replace(roots=served_roots(reader, self.settings, self._listed_roots))

    def reread_settings(self) -> tuple[int, ...]:
        """Returns a stamp of the file. While it cannot be read, as during a save, the old settings stay."""
        self.check_still_there()
        with suppress(OSError, SharedOSError):
            status = settings_file(self.folder).stat()
            if (stamp := (status.st_ino, status.st_size, status.st_ctime_ns)) != self._settings_stamp:
                self._adopt_settings(load_settings(self.folder)._replace(engine=self.settings.engine))
                self._settings_stamp = stamp
        return self._settings_stamp

    def check_still_there(self) -> None:
        """A new store in its place has rules of its own, which this process would not hear of."""
        with suppress(FileNotFoundError, NotADirectoryError):
            if os.path.samestat(os.stat(self.state), self._state_status):
                return
        raise Unavailable(f"the store at {self.folder} has been deleted, moved or replaced; start again")

    def _adopt_settings(self, settings: Settings) -> None:
        if settings.roots != self._listed_roots:
            self.engine.tree.set_roots(
                {name: root.folder for name, root in settings.roots.items() if root.folder}
            )
        self.settings, self._listed_roots = settings, settings.roots

    def now_ms(self) -> int:
        return self.engine.now_ns() // 1_000_000

    @contextmanager
    def read(self) -> Iterator[Catalog]:
        with self.engine.read() as reader:
            yield Catalog(reader)

    @contextmanager
    def transaction(
        self, author: str, *paths: StorePath, depth: int = 0, durable: bool = False, tell: bool = True
    ) -> Iterator[Transaction]:
        """One transaction, begun after outside edits at `paths` have become revisions."""
        self.check_still_there()
        tree = self.engine.tree
        # First in short turns, and then for a large commit that has come in between.
        tree.catch_up(paths)
        # Large files are read here, without the lock. A caller that asks for a deep look has just made one.
        noticed = [tree.notice(path, 0) for path in paths]
        with tree.locked():
            tree.catch_up(paths)
            noticed += [tree.notice(path, depth) for path in paths]
            with transacting(self.engine, author, durable=durable) as transaction:
                spooled = self.audit_spool.take(transaction.writer)
                transaction.audit += spooled.records
                yield transaction
            self.audit_spool.remove(spooled.names)
        if any(noticed) or (tell and transaction.changed):
            self.engine.peers.tell_changed()

    def store_spooled_audit(self) -> None:
        """Before reading the audit log: add the records that wait on this machine."""
        waiting = set(self.audit_spool.names())
        for _ in range(len(waiting)):
            if not waiting.isdisjoint(self.audit_spool.names()):
                with self.transaction(str(OWNER)):
                    pass

    def notice_outside_edits(self, path: StorePath = (), depth: int = EVERYTHING) -> bool:
        noticed = self.engine.tree.notice(path, depth)
        if noticed:
            self.engine.peers.tell_changed()
        return noticed

    def open_content(self, entry: Entry) -> Readable:
        """That revision's bytes, from the plain file while it still holds them. The caller closes it."""
        descriptor = self.engine.tree.open(entry)
        if descriptor is not None:
            if entry.blob is None:
                return OpenFile(descriptor, entry.size)
            return PlainRevision(descriptor, entry, partial(blobs.Blob, self.engine, entry.blob))
        if entry.blob is None:
            raise Conflict(f"{show_path(entry.path)} has changed or cannot be read; open it again")
        return blobs.Blob(self.engine, entry.blob)

    def read_bytes(self, entry: Entry, limit: int | None = None) -> bytes:
        with closing(self.open_content(entry)) as content:
            return content.read(0, entry.size if limit is None else min(limit, entry.size))

    def sha256(self, entry: Entry) -> bytes:
        if entry.blob and blobs.is_sha256(entry.blob):
            return entry.blob
        blob, digest = self._last_hashed
        if entry.blob is None or blob != entry.blob:
            with closing(self.open_content(entry)) as content:
                digest = blobs.sha256_of(content)
            self._last_hashed = (entry.blob, digest)
        return digest

    def labels(self, entry: Entry, words: frozenset[str]) -> Labels:
        """The tags and properties among `words` that a file has."""
        if not words:
            return ()
        with self.engine.read() as reader:
            return Contents(reader, self.engine.tree).labels(entry, words)

    def stage(self, draft: Draft, path: StorePath, versioned: bool) -> Content:
        """Do the slow part of a save, before its transaction."""
        needs_blob = versioned or not self.engine.tree.holds_content
        check_keepable(draft.size * needs_blob)
        if needs_blob:
            draft.check_room(draft.size, LAST_SPARE_BYTES)
        blob = blobs.prepare(self.engine, draft, draft.progress) if needs_blob else None
        read_ahead(self.engine, path, draft, blob.id if blob else draft.name)
        self.make_ready(draft, path)
        return Content(draft.size, versioned, blob, draft.name)

    def make_ready(self, draft: Draft, path: StorePath) -> None:
        """Get a finished draft onto the disk of its plain file, so that its commit has only to name it."""
        if self.engine.tree.holds_content:
            self.engine.tree.prepare_draft(draft, path)
            draft.sync_if_large()

    def sync_drafts(self) -> None:
        """Write to the disk the drafts that are to become plain files."""
        if self.engine.tree.holds_content:
            sync_disk(self.state)

    def format(self) -> int:
        with self.engine.read() as reader:
            return format_of(reader, self.folder)


def _initialise(engine: Engine, settings: Settings, place: Path) -> Settings:
    """Give a new catalog its roots and its owner's grant. One that is being joined supplies the settings."""
    with transacting(engine, str(OWNER), durable=True, plain_is_done=True) as transaction:
        if found := transaction.writer.get("meta", b"format"):
            check_format(unpack(found), place)
            shared = transaction.writer.get("meta", b"settings")
            return _joined(settings, shared, place) if shared else settings
        if transaction.writer.get("meta", UNFINISHED_COPY):
            raise Conflict("the database holds an unfinished copy; run `mountctl store copy` again")
        share_settings(transaction.writer, settings)
        transaction.writer.put("meta", b"format", pack(FORMAT))
        for name in settings.roots:
            transaction.make_folder(transaction.blank((name,), FOLDER))
        now = transaction.now_ns // 1_000_000
        everything = Capability(Resource(NAMESPACE, ()), (ANY,))
        constraints = Constraints(delegation_depth=8)
        grant = Grant(new_id(), NAMESPACE_ID, OWNER, OWNER, (everything,), constraints, format_instant(now))
        transaction.put_grant(StoredGrant(1, grant))
        extra = {"type": "grant.issued", "subject": str(OWNER)}
        audit.append(
            transaction.writer,
            [
                audit.Record(
                    now, str(OWNER), "general", new_id(), "succeeded", None, (), grant.id, extra=extra
                )
            ],
        )
    return settings


def _joined(settings: Settings, shared: bytes, place: Path) -> Settings:
    roles, no_history, no_index, model = unpack(shared)
    roots = {name: Root(role, None) for name, role in roles.items()}
    check_roots(place, roots)
    return Settings(settings.engine, roots, Patterns(no_history), Patterns(no_index), model)
