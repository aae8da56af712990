"""Remembers where a store is backed up, and how that last went."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from sharedosfs.errors import Damaged
from sharedosfs.policy.times import describe_span, format_instant
from sharedosfs.store.settings import STATE_FOLDER

#: A folder belongs to one machine, so this is not in the catalog.
_FILE = Path(STATE_FOLDER, "backup.json")
_OVERDUE_MS = 3 * 86_400_000


class BackupRecord(NamedTuple):
    folder: str
    #: Of the disk that it is on.
    mount_point: str
    #: The shell command that follows each update.
    then: str = ""
    #: When the last good one was made.
    done_ms: int = 0
    #: Why the last one failed, if it did.
    failure: str = ""
    failed_ms: int = 0

    def needs_attention(self, now_ms: int) -> bool:
        return bool(self.failure) or now_ms - self.done_ms > _OVERDUE_MS

    def to_json(self) -> dict[str, Any]:
        time = format_instant(self.done_ms) if self.done_ms else None
        return {"folder": self.folder, "time": time, "failure": self.failure or None}


def load(store: Path) -> BackupRecord | None:
    try:
        return BackupRecord(**json.loads((store / _FILE).read_bytes()))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError):
        raise Damaged(f"{store / _FILE} is malformed; delete it, and run `mountctl backup FOLDER`") from None


def save(store: Path, record: BackupRecord) -> None:
    staged = (store / _FILE).with_suffix(".new")
    staged.write_text(json.dumps(record._asdict(), indent=2) + "\n")
    staged.replace(store / _FILE)


def describe(record: BackupRecord | None, now_ms: int) -> str:
    if record is None:
        return "none; `mountctl backup FOLDER` makes one"
    age = f"{describe_span(now_ms - record.done_ms)} old" if record.done_ms else "never finished"
    return f"{age}, in {record.folder}" + (
        f"; the last one failed: {record.failure}" if record.failure else ""
    )
