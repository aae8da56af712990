"""The names that other tools give to their own files and folders, and to the copies that they keep."""

import re
from functools import cache

from sharedosfs.policy.paths import StorePath

#: Tools' folders that search leaves out. Hiding goes by `is_dot_path` instead.
UNSEARCHED_FOLDERS = (
    *(".git", ".hg", ".svn", ".jj", ".trash", ".obsidian", ".stversions", ".sync", ".dropbox.cache"),
    *(
        ".history",
        ".ipynb_checkpoints",
        ".smart-env",
        "logseq/bak",
        "logseq/.recycle",
        "logseq/version-files",
    ),
)
_LOGSEQ_COPIES = (("logseq", "bak"), ("logseq", "version-files"))
#: The folders of agents' clients, and what in them is only words for an agent.
CLIENT_FOLDERS = frozenset(
    {
        *(".agents", ".claude", ".codex", ".cursor", ".gemini", ".github", ".opencode", ".qwen", ".windsurf"),
        *(".amazonq", ".clinerules", ".continue", ".junie", ".kilocode", ".kiro", ".roo"),
    }
)
CLIENT_INSTRUCTIONS = frozenset(
    {
        *("agents.md", "claude.md", "gemini.md", "qwen.md", "guidelines.md", "copilot-instructions.md"),
        *("agent", "agents", "command", "commands", "instructions", "output-styles", "prompts", "rules"),
        *("skill", "skills", "steering"),
    }
)
#: Folders that programs fill, and that hold nobody's notes.
GENERATED_FOLDERS = (".git", "node_modules", "__pycache__", ".venv")
#: Folders of installed packages and caches. They are not searched, but keep their history.
PACKAGE_FOLDERS = ("venv", "site-packages", ".tox", ".mypy_cache", ".pytest_cache", ".ruff_cache")
#: Source code in a known language, where `#private` is no tag.
SOURCE_SUFFIXES = frozenset(
    """asm astro bash bat c cc cjs clj cljs cmake coffee cpp cr cs css cts cu cxx d dart el elm erl ex exs f90
    fish fs go gradle groovy h hpp hs java jl js jsx kt kts less lisp lua m map mjs ml mm mts nim nix php pl
    pm proto ps1 py pyi pyx r rb rkt rs s sass scala scm scss sh sol sql svelte swift tcl tf ts tsx v vb vim
    vue zig zsh""".split()  # noqa: SIM905
)
#: Names that tools look for wherever they go.
PROBED_NAMES = frozenset(
    {
        *UNSEARCHED_FOLDERS,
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
    r"(.*) \([^()]*\d{4}-\d\d-\d\d[^()]*\)(\.[^.]*)?",  # The same in any language, by their date.
    r"(.*)_conflict-\d{8}-\d{6}(\.[^.]*)?",  # ownCloud
    r"(.+\.[a-z]\w*)\.[^.]+",  # Resilio's, and any other ending after the file's own.
    r"\.(.+\.[a-z]\w*)\.~\w+",  # Nextcloud
    r"(.*)_(?:backup|base|local|remote)_\d+(\.[^.]*)?",  # git mergetool
)
_MAY_BE_COPY = re.compile(r"^\.|[~#(]|conflict|\.tmp[.-]|_\d+(?:\.[^.]*)?$|\.(?!md$)[^.]*$").search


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


def is_dot_path(path: StorePath) -> bool:
    """Whether its last name is a dotfile's or a dot-folder's. Logseq's folders of copies count as such."""
    return len(path) > 1 and (path[-1].startswith(".") or path[-2:] in _LOGSEQ_COPIES)


def dot_paths_to(path: StorePath) -> list[StorePath]:
    """Those on the way to the path, and the path itself if it is one. The outermost comes first."""
    if "/." not in "/".join(path) and "logseq" not in path:
        return []
    return [path[:depth] for depth in range(2, len(path) + 1) if is_dot_path(path[:depth])]


def is_client_instruction(folder: StorePath, path: StorePath) -> bool:
    """Whether the path is among the instructions, skills and commands of that folder."""
    inside = path[len(folder) : len(folder) + 1]
    return folder[-1] in CLIENT_FOLDERS and bool(inside) and inside[0].lower() in CLIENT_INSTRUCTIONS
