"""Exclusions: what is cut out of one grant. SharedOS has none, so they travel in the grant's metadata."""

from collections.abc import Iterable

from sharedosfs.errors import InvalidInput
from sharedosfs.policy.grants import Grant
from sharedosfs.policy.paths import StorePath, check_path, fold_path, is_within
from sharedosfs.policy.selectors import Selector, SelectorKind, check_selector

#: A list of paths, each a list of names.
METADATA_KEY = "sharedosfs.except"
#: A list of texts such as `tag:private` and `pattern:*.key`.
SELECTORS_KEY = f"{METADATA_KEY}.selectors"

_OTHER_KINDS = (SelectorKind.PATTERN, SelectorKind.TAG, SelectorKind.PROPERTY)


def exclusions_of(grant: Grant) -> tuple[StorePath, ...]:
    """The excluded paths."""
    paths = (grant.metadata or {}).get(METADATA_KEY, [])
    if not isinstance(paths, list) or not all(
        isinstance(path, list) and path and all(isinstance(name, str) for name in path) for path in paths
    ):
        raise InvalidInput(f"grant {grant.id}: metadata[{METADATA_KEY!r}] must be a list of paths")
    return tuple(check_path(tuple(path)) for path in paths)


def selectors_of(grant: Grant) -> tuple[Selector, ...]:
    """Every exclusion: the paths, then the patterns, tags and properties."""
    texts = (grant.metadata or {}).get(SELECTORS_KEY, [])
    if not isinstance(texts, list) or not all(
        isinstance(text, str) and text.partition(":")[0] in _OTHER_KINDS for text in texts
    ):
        raise InvalidInput(
            f"grant {grant.id}: metadata[{SELECTORS_KEY!r}] must be a list of texts that start with "
            "pattern:, tag: or property:"
        )
    parts = (text.partition(":") for text in texts)
    others = (check_selector(Selector(SelectorKind(kind), text)) for kind, _, text in parts)
    return (*map(Selector.of_path, exclusions_of(grant)), *others)


def as_selector(exclusion: StorePath | Selector) -> Selector:
    return exclusion if isinstance(exclusion, Selector) else Selector.of_path(check_path(exclusion))


def with_exclusions(grant: Grant, more: Iterable[StorePath | Selector]) -> Grant:
    selectors = dict.fromkeys((*selectors_of(grant), *map(as_selector, more)))
    lists = {
        METADATA_KEY: [list(each.path) for each in selectors if each.kind == SelectorKind.PATH],
        SELECTORS_KEY: [f"{each.kind}:{each.text}" for each in selectors if each.kind != SelectorKind.PATH],
    }
    if not selectors:
        return grant
    return grant._replace(metadata={**(grant.metadata or {}), **{k: v for k, v in lists.items() if v}})


def new_places(paths: Iterable[StorePath], source: StorePath, target: StorePath) -> list[StorePath]:
    """Where those of the paths are that a rename has carried along."""
    moved = fold_path(source)
    return [(*target, *path[len(source) :]) for path in paths if is_within(fold_path(path), moved)]


def follow_move(grant: Grant, source: StorePath, target: StorePath) -> Grant:
    """Exclude the new place of whatever moved. The old place stays excluded: editors move files back."""
    return with_exclusions(grant, new_places(exclusions_of(grant), source, target))
