"""Which roots a store serves. Its settings say so, and the catalog lets other processes know of a change."""

from collections.abc import Mapping
from pathlib import Path

from sharedosfs.store.catalog import Catalog
from sharedosfs.store.engine import Reader, Writer
from sharedosfs.store.records import FOLDER, pack, unpack
from sharedosfs.store.settings import LOCAL_ENGINE, Root, Settings
from sharedosfs.store.transaction import Transaction

#: A row of `meta`, on a database: each root that a command has added, with its role, or removed, with none.
_DECIDED = b"decided_roots"
_FORMER = b"former_roots"


def served_roots(reader: Reader, settings: Settings, listed: Mapping[str, Root]) -> Mapping[str, Root]:
    """Machines that share a database each have settings of their own, which a command elsewhere overrules."""
    row = reader.get("meta", _DECIDED) if settings.engine != LOCAL_ENGINE else None
    if row is None:
        return listed
    decided = {name: role and Root(role, None) for name, role in unpack(row).items()}
    return {name: root for name, root in {**listed, **decided}.items() if root}


def unserved_roots(catalog: Catalog, settings: Settings) -> frozenset[str]:
    return frozenset(catalog.names_in(())) - settings.roots.keys()


def former_folders(reader: Reader) -> dict[str, Path]:
    """Where each root was when it was removed."""
    return {name: Path(folder) for name, folder in unpack(reader.get("meta", _FORMER) or pack({})).items()}


def remember_folder(writer: Writer, name: str, folder: Path) -> None:
    folders = {**former_folders(writer), name: folder}
    writer.put("meta", _FORMER, pack({name: str(each) for name, each in folders.items()}))


def record_root(transaction: Transaction, settings: Settings, name: str) -> None:
    """Make every process look at its roots again, after that one was added, moved or removed."""
    writer, root = transaction.writer, settings.roots.get(name)
    if settings.engine != LOCAL_ENGINE:
        decided = unpack(writer.get("meta", _DECIDED) or pack({}))
        writer.put("meta", _DECIDED, pack({**decided, name: root and root.role}))
        share_settings(writer, settings)
        if root and transaction.entry((name,)) is None:
            transaction.make_folder(transaction.blank((name,), FOLDER))
    transaction.grants_changed()


def share_settings(writer: Writer, settings: Settings) -> None:
    """Record what a machine that joins a store without plain folders starts with."""
    if settings.engine != LOCAL_ENGINE:
        roles = {name: root.role for name, root in settings.roots.items()}
        shared = (roles, settings.no_history.patterns, settings.no_index.patterns, dict(settings.model))
        writer.put("meta", b"settings", pack(shared))
