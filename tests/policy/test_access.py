import random

import pytest

from sharedosfs.errors import InvalidInput
from sharedosfs.policy.access import Access
from sharedosfs.policy.actions import ACTIONS, parse_actions
from sharedosfs.policy.addresses import OWNER, Address, parse_address
from sharedosfs.policy.decisions import AccessContext, decide
from sharedosfs.policy.delegation import DelegationRequest, derive
from sharedosfs.policy.exclusions import exclusions_of, follow_move, with_exclusions
from sharedosfs.policy.grants import Capability, Constraints, Grant, Resource
from sharedosfs.policy.paths import parse_path
from sharedosfs.policy.times import format_instant

SCOUT = Address("agent", "scout")
NOW = 1_000_000


def grant(path, actions="reader", *, id="g", scope="descendants", hide=(), subject=SCOUT, **constraints):
    capability = Capability(Resource("files", parse_path(path)), parse_actions(actions), scope)
    plain = Grant(id, "default", subject, OWNER, (capability,), Constraints(**constraints), format_instant(0))
    return with_exclusions(plain, map(parse_path, hide))


def at(path, *grants):
    return Access({g.id: g for g in grants}, SCOUT, "general", NOW).at(parse_path(path))


@pytest.mark.parametrize("seed", range(20))
def test_compiled_access_agrees_with_the_authorizer(seed):
    rng = random.Random(seed)

    def some_path():
        return "/".join(rng.choices(["a", "b", "A"], k=rng.randrange(4)))

    grants = [
        grant(
            some_path(),
            ",".join(rng.sample([*ACTIONS, "*"], 3)),
            id=f"g{number}",
            scope=rng.choice(["exact", "descendants"]),
            expires_at=rng.choice([None, format_instant(NOW), format_instant(NOW + 1)]),
            purposes=rng.choice([None, ("general",), ("other",)]),
        )
        for number in range(8)
    ]
    context = AccessContext("default", SCOUT, OWNER, OWNER, "general", "t", format_instant(NOW), grants)
    for _ in range(50):
        path, action = some_path(), rng.choice(ACTIONS)
        compiled = [g.id for g in at(path, *grants).grants.get(action, ())]
        assert (
            next(iter(compiled), None)
            == decide(context, Resource("files", parse_path(path)), action, {}, {}).grant_id
        )


@pytest.mark.parametrize("path", ["V/Été", "V/été/a.md", "V/E\u0301TE\u0301"])
def test_an_exclusion_hides_every_spelling(path):
    permissions = at(path, grant("V", hide=["V/Été"]))
    assert not permissions.visible
    assert not permissions.grants


def test_an_exclusion_narrows_only_its_own_grant():
    narrowed = grant("V", hide=["V/Diary"])
    assert at("V/new.md", narrowed).allows("read")
    assert at("V/code/.git", narrowed).allows("read")
    assert list(at("V/Diary/a", narrowed, grant("V/Diary", "append", id="h")).grants) == ["append"]
    assert not at("V", narrowed).whole_folder_grants("read")
    assert at("V/code", narrowed).whole_folder_grants("read")


def test_a_child_is_bound_by_its_parents_exclusions():
    parent = grant("V", hide=["V/Diary"], subject=Address("agent", "lead"), delegation_depth=1)
    child = derive(
        parent, DelegationRequest("c", SCOUT, parent.capabilities, Constraints(), parent.issued_at)
    )
    assert at("V/a", parent, child).allows("read")
    assert not at("V/Diary", parent, child).visible
    assert not at("V/a", parent._replace(revoked_at=parent.issued_at), child).visible


def test_an_exclusion_follows_a_move_of_a_folder_above_it():
    moved = follow_move(grant("V", hide=["V/me/Diary"]), ("V", "Me"), ("V", "old"))
    assert exclusions_of(moved) == (("V", "me", "Diary"), ("V", "old", "Diary"))


def test_names_resolve_on_the_way_to_a_grant_and_in_a_listed_folder():
    deep, listed = grant("V/a/b.md", "read"), grant("W", "list", id="h", scope="exact")
    assert at("V", deep).named == {"a"}
    assert not at("V/c", deep).visible
    assert at("W/x", listed).visible
    assert not at("W/x", listed).shows_attributes
    assert not at("W/x/y", listed).visible


@pytest.mark.parametrize(
    ("parse", "text", "cause"),
    [
        (parse_actions, "read,write", "create, replace and append"),
        (parse_actions, "fly", "unknown action 'fly'"),
        (parse_address, "robot:x", "unknown actor kind"),
        (parse_address, "agent:", "needs a name"),
        (parse_path, "Memory/../Raw", "cannot be part of a path"),
        (parse_path, "a/" * 65, "at most 64"),
    ],
)
def test_bad_input_names_its_cause(parse, text, cause):
    with pytest.raises(InvalidInput, match=cause):
        parse(text)
