"""The names that other tools give to their own files and folders, and to the copies that they keep."""

import re
from functools import cache

from sharedosfs.policy.paths import StorePath

#: Folders in which tools keep copies of whatever lies beside them or below.
COPY_FOLDERS: tuple[StorePath, ...] = (
    (".git",),
    (".hg",),
    (".svn",),
    (".jj",),
    (".trash",),
    (".obsidian",),
    (".stversions",),  # Syncthing
    (".sync",),  # Resilio
    (".dropbox.cache",),
    (".history",),  # VS Code's Local History
    (".ipynb_checkpoints",),
    (".smart-env",),  # Obsidian's Smart Connections
    ("logseq", "bak"),
    ("logseq", ".recycle"),
    ("logseq", "version-files"),
)
#: Folders that programs fill, and that hold nobody's notes.
GENERATED_FOLDERS = (".git", "node_modules", "__pycache__", ".venv")
#: Folders of installed packages and caches. They are not searched, but keep their history.
PACKAGE_FOLDERS = ("venv", "site-packages", ".tox", ".mypy_cache", ".pytest_cache", ".ruff_cache")
#: Folders whose content the owner's tools run, and what each tool does.
CODE_FOLDERS = {".git": "git runs hooks from", ".obsidian": "Obsidian runs plugins from"}
#: Names that tools look for wherever they go.
PROBED_NAMES = frozenset(
    {
        *(folder[0] for folder in COPY_FOLDERS if len(folder) == 1),
        *(".gitignore", ".gitattributes", ".gitmodules", ".ignore", ".rgignore", ".fdignore", "head"),
        *(".editorconfig", ".ds_store", ".hidden", ".directory", ".xdg-volume-info", "autorun.inf"),
    }
)

# Shell patterns, as the settings have them.
DATABASES = ("*.db", "*.sqlite", "*.sqlite3", "*.db-journal", "*.sqlite*-journal", "*-wal", "*-shm")
EDITOR_STATE = (".*.sw?", ".#*", "#*#", "4913", ".DS_Store", ".obsidian/workspace*.json")

_TEMPORARY = re.compile(
    r"""4913 | 5036 | 5159 | \..*\.sw[a-px] | .*~ | \.\#.* | \#.*\# | .*\.bck      # vim, Emacs, nano, Helix
    | sed\w{6} | tmp\w{8}(\.\w+)? | \.goutputstream-.* | \..+\.[A-Za-z0-9]{6}     # sed, Python, GIO, rsync
    | .*\.te?mp | .*\.tmp[.-].* | \.tmp.* | .*\.___jb_\w+___ | .*\.(kate-swp|crswap)""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
# Qt and write-file-atomic add this to the name of the file that they save.
_RANDOM_SUFFIX = re.compile(r"[A-Za-z0-9]{6}|[0-9]{5,}")

# In each, the groups together spell the name of the file that was copied.
_COPY_NAMES = (
    r"(.+)~",  # vim, Emacs, nano, JetBrains
    r"(.+)\.~\d+~",  # cp --backup, Emacs
    r"\.(.+)\.(?:sw[a-px]|un~|kate-swp|icloud)",
    r"(\..+)\.(?:sw[a-px]|un~)",  # vim adds no second dot
    r"\#(.+)\#",
    r"\.\#(.+)",
    r"\.~lock\.(.+)\#",  # LibreOffice
    r"(.+)\.(?:bak|backup|old|orig|rej|save(?:\.\d+)?|te?mp|part|crswap|___jb_\w+___)",
    r"(.+)\.tmp[.-].*",
    r"(.+)\.[0-9a-f-]{6,}\.tmp",
    r"(.+?)[0-9a-z]{6}\.bck",  # Helix
    r"(.+)\.bck",
    r"(.+\.[a-z]\w*)\.\d{5,}",  # write-file-atomic
    r"\.(.+\.\w+)\.[0-9a-z]{6}",  # rsync
    r"(?:\.syncthing\.|~syncthing~)(.+)\.tmp",
    r"(.*)\.sync-conflict-\d{8}-\d{6}(?:-\w+)?(\.[^.]*)?",  # Syncthing
    r"(.*)~\d{8}-\d{6}(\.[^.]*)?",
    r"(.*) \([^()]*conflict[^()]*\)(\.[^.]*)?",  # Dropbox, Nextcloud, Obsidian Sync
    r"(.*)_conflict-\d{8}-\d{6}(\.[^.]*)?",  # ownCloud
    r"(.*)_(?:backup|base|local|remote)_\d+(\.[^.]*)?",  # git mergetool
)
_MAY_BE_COPY = re.compile(r"^\.|[~#]|conflict|\.tmp[.-]|_\d+(?:\.[^.]*)?$|\.(?!md$)[^.]*$").search


def is_temporary(name: str) -> bool:
    """Whether an editor or tool makes files of this name while it saves."""
    return _TEMPORARY.fullmatch(name) is not None


def without_random_suffix(name: str) -> str | None:
    """The file that is being saved, if this is a temporary name made from its own."""
    stem, _, suffix = name.rpartition(".")
    return stem if stem and _RANDOM_SUFFIX.fullmatch(suffix) else None


def is_backup_name(name: str, of: str) -> bool:
    """How vim, Emacs and Helix name the old file while they write the new."""
    return name == f"{of}~" or (name.startswith(of) and name.endswith(".bck"))


def is_named_after(name: str, original: str) -> bool:
    """Whether `name` is `original`, or may be a swap, backup or temporary file of it. Errs towards yes."""
    return re.fullmatch(rf"[.#]?{re.escape(original)}([.~#].*)?", name) is not None or (
        original.lower() in originals_of(name.lower())
    )


def originals_of(name: str) -> set[str]:
    """The files beside it of which a tool keeps a copy under this name. Both are in lower case."""
    if not _MAY_BE_COPY(name):
        return set()
    found = _copied_from(name)
    # An editor's backup of a conflict copy is a copy too.
    return found.union(*map(_copied_from, found))


@cache
def _copy_forms() -> list[re.Pattern[str]]:
    return [re.compile(form, re.DOTALL) for form in _COPY_NAMES]


def _copied_from(name: str) -> set[str]:
    return {"".join(match.groups("")) for form in _copy_forms() if (match := form.fullmatch(name))}


def is_in_copy_folder(path: StorePath) -> bool:
    """`path` is in lower case."""
    return any(
        path[start : start + len(folder)] == folder
        for folder in COPY_FOLDERS
        if folder[0] in path
        for start in range(len(path))
    )
