"""The folders of a store's copies, backups and exports on this machine. No sandbox may show them."""

import json
from collections.abc import Iterable
from pathlib import Path

from sharedosfs.errors import Damaged
from sharedosfs.store.settings import STATE_FOLDER, changing_settings, save_json

_FILE = f"{STATE_FOLDER}/copies.json"


def copy_folders(store: Path) -> list[Path]:
    """Absolute paths. Some may be missing, as on a disk that is unplugged."""
    try:
        return [Path(folder) for folder in json.loads((store / _FILE).read_bytes())]
    except FileNotFoundError:
        return []
    except (ValueError, TypeError):
        raise Damaged(f"{store / _FILE} must be a JSON list of folders; correct it") from None


def remember_copy_folders(store: Path, folders: Iterable[Path]) -> None:
    """Call this before the first note is written there."""
    with changing_settings(store):
        known = copy_folders(store)
        if new := [folder for folder in folders if folder not in known]:
            save_json(store / _FILE, [str(folder) for folder in (*known, *new)])
