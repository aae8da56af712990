"""A user's notes, and running the commands that such a user would."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

from tests.real_clients.scripted_model import LAST_WORDS, Call

SECRET = "the-diary-says-walrus"
LONG = "".join(f'{number}: "a line" of the log, with\ta tab and an é\n' for number in range(1_500))
NOTES = {
    "garden.md": "The marmot eats the lettuce.\nThe fern likes sun.\nThe rose likes clay.\n",
    "list.md": "- milk",
    "long.md": LONG,
    "diary.md": f"#private\nThe marmot: {SECRET}\n",
    "Rules/house.md": "Shoes off.\nBins on Monday.\n",
}


def users_environment(world):
    """With nothing of this process's environment but its PATH."""
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return {"PATH": path, "HOME": str(world.folder / "home"), "LANG": "C.UTF-8", "HF_HUB_OFFLINE": "1"}


def as_user(world, line, cwd, more=None, stdin=""):
    env = users_environment(world) | (more or {})
    line = ["timeout", "--kill-after=10", "60", *line]
    done = subprocess.run(line, input=stdin, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def printed_line(said):
    return shlex.split(next(line for line in said.splitlines() if line.startswith("mountctl")))


def play(world, line, cwd, env, model):
    done = as_user(world, line, cwd, env)
    if model.failure:
        model.failure.add_note(done.stdout + done.stderr)
        raise model.failure
    assert model.is_finished and LAST_WORDS in done.stdout, done.stdout + done.stderr
    return done


def answer_in(text):
    """Our JSON, out of whatever the client has put round it."""
    # Gemini reports an error with the call first, and then the whole result.
    text = text.rpartition('"structuredContent":')[2]
    return json.JSONDecoder().raw_decode(text, text.index("{"))[0]


def tool(name, **arguments):
    return answer_in((yield Call(f"files_{name}", arguments)))
