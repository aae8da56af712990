"""Decides which of the owner's environment variables a sandbox gets."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

#: What `run` keeps, since nearly every agent needs one.
MODEL_KEYS = (
    *(
        "ANTHROPIC_*",
        "CLAUDE_CODE_OAUTH_TOKEN",
        "OPENAI_*",
        "CODEX_API_KEY",
        "AZURE_OPENAI_*",
        "OPENCODE_API_KEY",
    ),
    *("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY", "AWS_BEARER_TOKEN_BEDROCK"),
    *(
        f"{name}_API_KEY"
        for name in ("OPENROUTER", "MISTRAL", "GROQ", "DEEPSEEK", "XAI", "TOGETHER", "COHERE")
    ),
    *(f"{name}_API_KEY" for name in ("CEREBRAS", "FIREWORKS", "MOONSHOT", "DASHSCOPE", "OLLAMA", "CURSOR")),
)
PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
#: These lead to the owner's session or settings, which are not there.
_OF_THE_SESSION = re.compile(
    r"PG[A-Z_]+|SHAREDOSFS_\w+|DBUS_\w+|(WAYLAND_)?DISPLAY|XAUTHORITY|SSH_\w+|GPG_\w+|GNUPGHOME|XDG_RUNTIME_DIR"
    r"|TMUX|STY|(DOCKER|CONTAINER)_HOST|SWAYSOCK|I3SOCK|NOTIFY_SOCKET|GIT_CONFIG\w*|GIT_ASKPASS|OLDPWD"
    r"|(?i:(https?|all|no)_proxy)"
)
_CREDENTIAL_NAME = re.compile(
    r"(?i)token(?!s|izer)|secret|passw|passphrase|credential|cookie|webhook|(api|access|private)key"
    r"|(^|_)(key|keys|pass|pwd(?<!^pwd)|pat|auth|authorization|dsn|jwt|session(?!_(type|class|desktop|id)))(_|$)"
)
_CREDENTIAL_VALUE = re.compile(
    r"://[^/\s]*@|^postgres(ql)?:|-----BEGIN|^(gh[pousr]_|github_pat_|sk-|xox|glpat-)"
)


def looks_like_credential(name: str, value: str) -> bool:
    return bool(_CREDENTIAL_NAME.search(name) or _CREDENTIAL_VALUE.search(value))


def given_to_sandbox(
    environment: Mapping[str, str], keys: Sequence[str], named: Sequence[str]
) -> dict[str, str]:
    """`keys` are patterns for the credentials that stay, and `named` are those of `--env`."""

    def stays(name: str, value: str) -> bool:
        is_key = any(fnmatchcase(name, pattern) for pattern in keys)
        return not _OF_THE_SESSION.fullmatch(name) and (is_key or not looks_like_credential(name, value))

    return {name: value for name, value in environment.items() if name in named or stays(name, value)}
