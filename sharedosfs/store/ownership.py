"""Keeping root out of other users' stores."""

import os
from contextlib import suppress
from pathlib import Path

from sharedosfs.errors import SharedOSError
from sharedosfs.store.settings import STATE_FOLDER


def check_not_root_on_others_store(folder: Path) -> None:
    """A mount needs no such check, as it becomes the store's owner."""
    with suppress(OSError):
        owner = (folder / STATE_FOLDER).stat().st_uid
        if owner != 0 and os.geteuid() == 0:
            raise SharedOSError(
                f"the store at {folder} belongs to user {owner}, who could not open the files that root "
                f"would leave in it; run this as that user, as with `sudo -u '#{owner}'`"
            )
