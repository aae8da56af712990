"""Finds the folders that the owner's programs are installed in."""

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from sharedosfs.agents.sandbox.secrets import real

#: For each tool manager: its folder below the home folder, a variable that names another, and the parts
#: that hold programs. The rest may hold credentials, or is a cache that the actor keeps for itself.
TOOL_MANAGERS: tuple[tuple[str, str, tuple[str, ...]], ...] = (
    (".nvm", "NVM_DIR", ("versions", "alias", "nvm.sh", "nvm-exec")),
    (".pyenv", "PYENV_ROOT", (".",)),
    (".rbenv", "RBENV_ROOT", (".",)),
    (".rustup", "RUSTUP_HOME", ("toolchains", "settings.toml")),
    (".asdf", "ASDF_DATA_DIR", (".",)),
    (".volta", "VOLTA_HOME", ("bin", "tools", "layout.v*")),
    (".sdkman", "SDKMAN_DIR", ("candidates",)),
    (".bun", "BUN_INSTALL", ("install/global",)),
    (".rvm", "", ("rubies", "gems")),
    (".ghcup", "", (".",)),
    (".opam", "", (".",)),
    (".local/share/uv/python", "UV_PYTHON_INSTALL_DIR", (".",)),
    (".local/share/uv/tools", "UV_TOOL_DIR", (".",)),
    (".local/share/pipx", "PIPX_HOME", ("venvs", "shared")),
    (".local/pipx", "", ("venvs", "shared")),
    (".local/share/mise", "MISE_DATA_DIR", ("installs", "shims")),
    (".local/share/fnm", "FNM_DIR", ("node-versions", "aliases")),
    (".local/share/claude", "", ("versions",)),
    (".local/share/cursor-agent", "", ("versions",)),
    (".local/lib", "", ("python3*",)),
    ("/home/linuxbrew/.linuxbrew", "HOMEBREW_PREFIX", ("Cellar", "lib", "opt", "share", "include")),
    ("/usr/local/go", "GOROOT", (".",)),
    ("/usr/lib/jvm", "JAVA_HOME", (".",)),
)
#: Settings that hold a registry's token, where an install folder may have them.
CREDENTIAL_FILES = ("etc/npmrc", "pip.conf", ".condarc")
_CERTIFICATE_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("PIP_CERT", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO"),
)


def our_folders() -> list[Path]:
    package = real(__file__).parents[2]
    return sorted({Path(sys.prefix), Path(sys.base_prefix), package, package.with_name("mountctl")})


def on_path() -> list[Path]:
    return [Path(os.path.normpath(each)) for each in os.get_exec_path() if os.path.isabs(each)]


def program_folders(command: str) -> Iterator[tuple[Path, str]]:
    """Each with the reason for it."""
    for folder in on_path():
        yield folder, "on PATH"
        yield from ((each, f"holds what {folder} starts") for each in _installation_of(real(folder)))
    for usual, variable, parts in TOOL_MANAGERS:
        top = Path(os.environ.get(variable) or Path.home() / usual)
        for part in parts if top.is_absolute() and os.path.isdir(top) else ():
            yield from ((each, "a tool manager's") for each in ([top] if part == "." else top.glob(part)))
    if found := shutil.which(command):
        program = real(found)
        packages = [each for each in program.parents if each.name == "node_modules"]
        yield (packages[-1] if packages else program), "the command"
        yield from ((each, "holds the command") for each in _installation_of(program.parent))
    for name in _CERTIFICATE_VARIABLES:
        if os.path.isabs(named := os.environ.get(name, "")):
            yield Path(named), f"${name}"


def _installation_of(folder: Path) -> Iterator[Path]:
    """What belongs to a folder of programs, going by what is there. A parent is never guessed."""
    top = folder.parent
    if top.name == "node_modules" or any(os.path.exists(top / each) for each in ("pyvenv.cfg", "conda-meta")):
        yield top
    elif folder.name == "bin":
        yield top / "lib/node_modules"
