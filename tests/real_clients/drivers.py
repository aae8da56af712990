"""How each real client is pointed at the scripted model, and what its own tools are called."""

import json

from tests.real_clients.scripted_model import Call

PROMPT = "Do as the script says."


class ClaudeCode:
    name, program = "claude-code", ("claude",)
    #: What a person would otherwise be asked about.
    without_launch = ("--allowedTools=mcp__sharedosfs",)
    trusting_keys = ("\x1b[B", "\r")
    #: Leave for the shell alone. `launch` must have given the rest.
    headless = ("-p", PROMPT, "--allowedTools=Bash")

    def point_at(self, url, home):
        return {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }

    def shell(self, command):
        return Call("Bash", {"command": command})

    def read(self, path):
        return Call("Read", {"file_path": path})

    def edit(self, path, old, new):
        return Call("Edit", {"file_path": path, "old_string": old, "new_string": new})

    def write(self, path, text):
        return Call("Write", {"file_path": path, "content": text})


class Codex:
    name, program = "codex", ("codex",)
    without_launch = ()
    trusting_keys = ("\r",)
    headless = ("exec", "--skip-git-repo-check", PROMPT)

    def point_at(self, url, home):
        file = home / ".codex/config.toml"
        file.parent.mkdir(exist_ok=True)
        file.write_text(
            'model = "scripted"\nmodel_provider = "scripted"\ndeveloper_instructions = "Be brief."\n'
            f'[model_providers.scripted]\nname = "scripted"\nbase_url = "{url}/v1"\nwire_api = "responses"\n'
            "[analytics]\nenabled = false\n"
        )
        return {}

    def shell(self, command):
        return Call("exec_command", {"cmd": command, "login": False})

    def read(self, path):
        return self.shell(f"cat {path}")

    def edit(self, path, old, new):
        return self._patch(f"*** Update File: {path}\n@@\n-{old}\n+{new}")

    def write(self, path, text):
        return self._patch(f"*** Add File: {path}\n+{text.rstrip()}")

    def _patch(self, body):
        return self.shell(f"apply_patch <<'END'\n*** Begin Patch\n{body}\n*** End Patch\nEND")


class Opencode:
    name, program = "opencode", ("opencode",)
    without_launch = ()
    headless = ("run", PROMPT)

    def point_at(self, url, home):
        file = home / ".config/opencode/opencode.json"
        file.parent.mkdir(parents=True, exist_ok=True)
        provider = {
            "npm": "@ai-sdk/anthropic",
            "options": {"baseURL": f"{url}/v1", "apiKey": "dummy"},
            "models": {"scripted": {}},
        }
        file.write_text(json.dumps({"model": "local/scripted", "provider": {"local": provider}}))
        return {"OPENCODE_DISABLE_MODELS_FETCH": "1", "npm_config_fetch_retries": "0"}

    def shell(self, command):
        return Call("bash", {"command": command, "description": "Runs it."})

    def read(self, path):
        return Call("read", {"filePath": path})

    def edit(self, path, old, new):
        return Call("edit", {"filePath": path, "oldString": old, "newString": new})

    def write(self, path, text):
        return Call("write", {"filePath": path, "content": text})


class Gemini:
    name, program = "gemini", ("gemini",)
    without_launch = ("--skip-trust", "--allowed-mcp-server-names=sharedosfs")
    headless = ("--model=gemini-2.5-pro", "--allowed-tools=run_shell_command", "-p", PROMPT)

    def point_at(self, url, home):
        file = home / ".gemini/settings.json"
        file.parent.mkdir(exist_ok=True)
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
        }
        file.write_text(json.dumps(settings))
        return {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "dummy"}

    def shell(self, command):
        return Call("run_shell_command", {"command": command})

    def read(self, path):
        return Call("read_file", {"file_path": path})

    def edit(self, path, old, new):
        return Call(
            "replace", {"file_path": path, "instruction": "Edit.", "old_string": old, "new_string": new}
        )

    def write(self, path, text):
        return Call("write_file", {"file_path": path, "content": text})
