"""What whoever issued a grant may not have meant."""

import shlex
from collections.abc import Iterator

from sharedosfs.admin.access.inspection import Inspection
from sharedosfs.policy.access import Access
from sharedosfs.policy.exclusions import selectors_of
from sharedosfs.policy.grants import Grant
from sharedosfs.policy.hiding import OWNERS, source_of
from sharedosfs.policy.paths import StorePath, fold_path, is_within, printable, show_path
from sharedosfs.policy.selectors import Selector, SelectorKind
from sharedosfs.policy.tool_names import dot_paths_to
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.hiding.survey import in_any_spelling
from sharedosfs.store.store import Store

_WRITING = ("create", "replace", "append")


def warnings_for(store: Store, grant: Grant) -> list[str]:
    path, inspection = grant.capabilities[0].resource.path, Inspection(store)
    access = inspection.access_of(grant)
    with store.read() as catalog:
        warnings = list(_idle_exclusions(catalog, inspection, grant))
        if path and path[0] not in store.roots:
            warnings.append(f"{show_path(path[:1])} is not a root; the roots are {', '.join(store.roots)}")
        elif catalog.entry(path) is None:
            warnings.append(f"{show_path(path)} does not exist yet")
        warnings += (
            f"{printable(str(limit))} hides {show_path(path)}, so this grant allows nothing now"
            for limit in inspection.limits_of(grant)
            if limit.rule and limit.hiding.hidden_part(path)
        )
        warnings += _dot_folder_warnings(inspection, grant, access)
    return [*warnings, *_reopened(inspection, grant, access)]


def _idle_exclusions(catalog: Catalog, inspection: Inspection, grant: Grant) -> Iterator[str]:
    for selector in selectors_of(grant):
        if selector.kind == SelectorKind.PATH:
            if not in_any_spelling(catalog, selector.path):
                shown = show_path(selector.path)
                yield f"{shown} does not exist, so it hides nothing yet; check its spelling"
        elif not any(
            capability.reaches(path)
            for path in _excluded_paths(inspection, selector)
            for capability in grant.capabilities
        ):
            yield f"{printable(str(selector))} covers no file of this grant now; check its spelling"


def _excluded_paths(inspection: Inspection, selector: Selector) -> list[StorePath]:
    if selector.kind == SelectorKind.PATH:
        return [selector.path]
    marks = inspection.book.marks.get(source_of(selector), {})
    return sorted(path for path, mark in marks.items() if mark.hides)


def _reopened(inspection: Inspection, grant: Grant, access: Access) -> Iterator[str]:
    """Grants add up, so one can open what another excludes."""
    others = [
        each.grant
        for each in inspection.listed
        if each.grant.subject == grant.subject and each.grant.id != grant.id and each.state == "live"
    ]
    opened: dict[tuple[Selector, StorePath], str] = {}
    reached: dict[tuple[Selector, StorePath], list[str]] = {}
    for other in others:
        opened |= dict.fromkeys(_opened_by(inspection, access, other), other.id)
        for key in _opened_by(inspection, inspection.access_of(other), grant) if selectors_of(grant) else ():
            reached.setdefault(key, []).append(other.id)
    for (selector, path), excluding in opened.items():
        yield (
            f"this grant opens {show_path(path)}, which grant {excluding} excludes, since grants add up; "
            f"to keep it from {grant.subject}, run `{_hide_command(selector, grant)}`"
        )
    for (selector, path), reaching in reached.items():
        revocations = "; ".join(f"mountctl revoke {each}" for each in reaching)
        yield (
            f"{grant.subject} still reaches {show_path(path)} through an earlier grant; "
            f"run `{revocations}`, or `{_hide_command(selector, grant)}`"
        )


def _opened_by(
    inspection: Inspection, access: Access, excluding: Grant
) -> Iterator[tuple[Selector, StorePath]]:
    """For each exclusion, a path that it covers and that `access` reaches."""
    granted = [capability.resource.path for grant in access.grants for capability in grant.capabilities]
    for selector in selectors_of(excluding):
        excluded = _excluded_paths(inspection, selector)
        excluded = [
            path for path in excluded if any(each.reaches(path[:-1]) for each in excluding.capabilities)
        ]
        inside = (path for path in granted for top in excluded if is_within(fold_path(path), fold_path(top)))
        if opened := next((path for path in (*excluded, *inside) if access.at(path).grants), None):
            yield selector, opened


def _hide_command(selector: Selector, grant: Grant) -> str:
    return printable(shlex.join(["mountctl", "hide", str(selector), "--for", str(grant.subject)]))


def _dot_folder_warnings(inspection: Inspection, grant: Grant, access: Access) -> Iterator[str]:
    (capability,) = grant.capabilities
    path, owned = capability.resource.path, inspection.book.marks.get(OWNERS, {})
    folder = next((each for each in dot_paths_to(path) if each in owned), None)
    if folder is None or not access.at(path).grants:
        return
    if any(map(capability.holds, _WRITING)):
        yield f"{grant.subject} may write in {show_path(folder)}, from which your tools may run code"
    if access.has_exclusions:
        yield f"{show_path(folder)} may hold notes from before the store knew them, which no rule has judged"
