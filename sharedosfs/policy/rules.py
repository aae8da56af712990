"""Rules: the owner's limits on all grants, present and future."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from sharedosfs.policy.addresses import OWNER, Address
from sharedosfs.policy.grants import Grant
from sharedosfs.policy.paths import StorePath
from sharedosfs.policy.selectors import Selector, SelectorKind


class RuleKind(StrEnum):
    HIDE = "hide"
    HOLD = "hold"


class Rule(NamedTuple):
    id: str
    kind: RuleKind
    selector: Selector
    #: Empty for every actor.
    for_actors: tuple[Address, ...] = ()
    unless_actors: tuple[Address, ...] = ()
    created_ms: int = 0
    #: Where a path has been renamed to since. The old names stay covered: editors move files back.
    renamed_to: tuple[StorePath, ...] = ()

    @property
    def paths(self) -> tuple[StorePath, ...]:
        return (self.selector.path, *self.renamed_to) if self.selector.kind == SelectorKind.PATH else ()

    def binds(self, lineage: Sequence[Grant]) -> bool:
        """Whether the rule limits the last of these grants, which derives from the others."""
        if lineage[-1].subject in (OWNER, *self.unless_actors):
            return False
        return not self.for_actors or any(link.subject in self.for_actors for link in lineage)
