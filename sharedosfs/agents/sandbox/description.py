"""Says in words what a sandbox is given, for the owner and for the agent in it."""

import os
import shlex
from typing import Any

from sharedosfs.admin.sandbox.allowances import kept
from sharedosfs.agents.sandbox.layout import TOP
from sharedosfs.agents.sandbox.plan import Plan
from sharedosfs.agents.sandbox.relay import ROOT
from sharedosfs.agents.sandbox.start_up_files import SET_ASIDE
from sharedosfs.agents.sandbox.variables import looks_like_credential


def describe(plan: Plan) -> dict[str, Any]:
    request, given = plan.request, plan.environment()
    layers = sorted(plan.layout.layers.items())
    files = [
        {"path": str(place), "access": str(kind), "why": why}
        for place, (kind, why, _) in layers
        if place != TOP
    ]
    hidden = (
        {"path": str(each), "access": "hidden", "why": "never shown"} for each in plan.layout.hidden_files
    )
    return {
        "actor": str(request.actor),
        "home": str(plan.home),
        "folder": str(plan.folder if plan.in_store is None else ROOT.joinpath(*plan.in_store)),
        "files": [*files, {"path": str(ROOT), "access": "by its grants", "why": "the notes"}, *hidden],
        "hosts": list(dict.fromkeys(map(str, plan.public_hosts()))),
        "withheld": sorted(
            n for n, value in os.environ.items() if n not in given and looks_like_credential(n, value)
        ),
        "kept": kept(request.store, request.actor).to_json(),
    }


def readme(plan: Plan) -> str:
    """For /run/sharedosfs/README. It names nothing that is hidden."""
    allow = shlex.join(["mountctl", "sandbox", str(plan.request.actor)])
    network = (
        "only named hosts, through the proxy in $HTTPS_PROXY" if plan.request.client else "public addresses"
    )
    return f"""\
You are in a sandbox. It has the system and its programs read-only, a home folder of its own that is kept
between runs, the working folder, and the notes in {ROOT}. The owner's other files are not here.
Its network reaches {network if plan.request.network else "nothing"}.

If you need more, tell the owner which of these to run. Do not look for another way.

  A file is missing          {allow} --allow-read PATH
  Read-only file system      {allow} --allow-write PATH
  A variable is unset        {allow} --env NAME
  403 from the proxy, or "Permission denied" from connect
                             {allow} --allow-host HOST[:PORT]
  A server on their machine  {allow} --allow-host localhost:PORT
  To show them your server   {allow} --publish PORT

A host is allowed at once, and the rest at the next start. `curl -v URL` shows the proxy's reason.

Git's hooks and settings, and start-up files such as .envrc and .mcp.json, are copies that cannot be renamed
or deleted. What you write to them is set aside as NAME{SET_ASIDE} when you end.
"""
