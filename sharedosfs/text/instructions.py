"""The files that agents and their clients load as instructions."""

from collections.abc import Sequence

#: What `context` loads first, in this order.
PINNED = ("MEMORY.md", "IDENTITY.md", "SOUL.md", "USER.md")

_NAMES = frozenset(
    name.lower()
    for name in (
        *PINNED,
        *(
            "AGENTS.md",
            "AGENT.md",
            "AGENTS.override.md",
            "CLAUDE.md",
            "CLAUDE.local.md",
            "GEMINI.md",
            "QWEN.md",
        ),
        *(
            "SKILL.md",
            "TOOLS.md",
            "HEARTBEAT.md",
            "BOOTSTRAP.md",
            "CONVENTIONS.md",
            "copilot-instructions.md",
        ),
        *(".cursorrules", ".windsurfrules", ".clinerules", ".goosehints", ".rules", ".mcp.json"),
    )
)
_SUFFIXES = (".mdc", ".instructions.md", ".prompt.md")
_FOLDERS = frozenset((".agents", ".claude", ".clinerules", ".codex", ".cursor", ".gemini", ".windsurf"))


def holds_instructions(path: Sequence[str]) -> bool:
    *folders, name = (segment.lower() for segment in path)
    return name in _NAMES or name.endswith(_SUFFIXES) or not _FOLDERS.isdisjoint(folders)
