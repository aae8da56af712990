"""Names the files that agents' clients load as instructions, and those that tools act on as they start."""

import re
from collections.abc import Sequence

#: What `context` loads first, in this order.
PINNED = ("MEMORY.md", "IDENTITY.md", "SOUL.md", "USER.md")

#: In a memory root, the folder that has one for each project.
PROJECTS = "projects"

#: Files and folders at the top of a project from which a client, an editor, a shell or git's hooks take
#: commands to run. Like all names here, they are in lower case.
START_UP_NAMES = frozenset(
    {
        *(".agents", ".claude", ".codex", ".cursor", ".gemini", ".opencode", ".qwen", ".windsurf"),
        *(".amazonq", ".continue", ".junie", ".kilocode", ".kiro", ".roo"),
        *(".mcp.json", "opencode.json", "opencode.jsonc", ".aider.conf.yml", ".crush.json", "crush.json"),
        *(".vscode", ".idea", ".zed", ".helix", ".devcontainer", ".devcontainer.json"),
        *(".exrc", ".nvimrc", ".nvim.lua", ".lazy.lua", ".dir-locals.el", ".dir-locals-2.el"),
        *(".envrc", ".mise.toml", "mise.toml", ".mise.local.toml", "mise.local.toml"),
        *(".githooks", ".husky", ".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml"),
    }
)

_NAMES = frozenset(
    {
        *(name.lower() for name in PINNED),
        *("agents.md", "agent.md", "agents.override.md", "claude.md", "claude.local.md", "gemini.md"),
        *("qwen.md", "crush.md", "warp.md", "conventions.md", "copilot-instructions.md", "skill.md"),
        *("tools.md", "heartbeat.md", "boot.md", "bootstrap.md"),
        *(".cursorrules", ".windsurfrules", ".roorules", ".goosehints", ".rules"),
    }
)
#: The files that can import others, from the folder that they speak for.
IMPORTING = (("CLAUDE.md",), ("CLAUDE.local.md",), (".claude", "CLAUDE.md"), ("AGENTS.md",), ("GEMINI.md",))
_SUFFIXES = (".mdc", ".instructions.md", ".prompt.md", ".agent.md")


def starts_up(path: Sequence[str]) -> bool:
    """Whether this is a start-up file, or lies in a folder of them."""
    return any(segment.lower() in START_UP_NAMES for segment in path)


def holds_instructions(path: Sequence[str]) -> bool:
    """By its name alone."""
    lowered = [segment.lower() for segment in path]
    name = lowered[-1]
    return name in _NAMES or name.endswith(_SUFFIXES) or ".clinerules" in lowered or starts_up(path)


def imports_in(text: str) -> list[str]:
    """The paths that a file of instructions has its client load too, by `@path`."""
    return [each.rstrip(".,;:)") for each in re.findall(r"(?<![^\s(])@([^\s@`]{1,500})", text)]
