import pytest

from sharedosfs.admin.access import rules
from sharedosfs.policy.rules import RuleKind
from sharedosfs.store.held.held_files import held_files


@pytest.fixture
def hold(world):
    def add(*selectors, kind=RuleKind.HOLD):
        return [each.rule.id for each in rules.add_rules(world.store, kind, selectors).added]

    return add


@pytest.fixture
def waiting(world):
    """What waits, as (old path, new path) with None for no file."""

    def listed():
        world.recoverable()
        with world.store.read() as catalog:
            files = list(held_files(catalog.reader))
        return {tuple(side and "/".join(side.path) for side in (file.base, file.entry)) for file in files}

    return listed
