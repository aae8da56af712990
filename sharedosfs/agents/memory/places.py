"""Says where an actor's memory is: what is true everywhere, and each project's."""

import re

from sharedosfs.errors import InvalidInput
from sharedosfs.gateway.session.session import Session
from sharedosfs.gateway.view import View
from sharedosfs.policy.paths import StorePath
from sharedosfs.text.instructions import PROJECTS

INDEX = "MEMORY.md"


def folder_for(session: Session, project: str | None) -> StorePath | None:
    """As high in a memory root as the actor may keep files. None if it may keep none."""
    if project is not None and not re.fullmatch(r"[\w-][\w.-]*", project):
        raise InvalidInput("a project is a plain name, without a slash")
    view = View(session)
    view.refresh()
    roots = view.roots("memory")
    granted = (each.resource.path for grant in view.own_grants() for each in grant.capabilities)
    for top in [*((root,) for root in roots), *(path for path in granted if path and path[0] in roots)]:
        folder = (*top, PROJECTS, project) if project and project_at((*top, "")) is None else top
        if view.may("create", (*folder, INDEX)) or view.may("append", (*folder, INDEX)):
            return folder
    return None


def project_at(path: StorePath) -> str | None:
    """The project whose memory a file in a memory root is part of."""
    return path[path.index(PROJECTS, 1) + 1] if PROJECTS in path[1:-2] else None
