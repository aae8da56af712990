import json

import pytest

from sharedosfs.admin.access import tokens
from sharedosfs.errors import TooLarge
from sharedosfs.policy.addresses import parse_address
from tests.agents.clients import mountctl
from tests.world import eventually

SCOUT = parse_address("agent:scout")


def test_a_token_is_shown_once_and_stored_nowhere(local_world):
    world = local_world
    made = mountctl(world, "token", "create", "agent:scout", "--purpose", "research", "--expires", "2h")
    (secret,) = made.stdout.split()
    assert secret not in made.stderr and "has no grant yet" in made.stderr
    (listed,) = json.loads(mountctl(world, "token", "list", "--json").stdout)
    assert (listed["actor"], listed["purpose"]) == ("agent:scout", "research")
    assert listed["expires"] > listed["created"]
    assert tokens.verify(world.store, secret).id == listed["id"]

    assert secret not in mountctl(world, "token", "revoke", secret, status=1).stderr
    mountctl(world, "token", "revoke", listed["id"])
    assert tokens.verify(world.store, secret) is None and tokens.list_tokens(world.store) == []
    events = [record.extra for record in world.audit()[-2:]]
    assert [(each["type"], each["tokenId"]) for each in events] == [
        ("token.created", listed["id"]),
        ("token.revoked", listed["id"]),
    ]
    stored = b"".join(file.read_bytes() for file in world.store.state.rglob("*") if file.is_file())
    assert secret.removeprefix(tokens.PREFIX).encode() not in stored


@pytest.mark.parametrize(
    "arguments",
    [
        ("human:owner",),
        ("service:external",),
        ("agent:a", "--expires", "2020-01-01"),
        ("agent:a", "--purpose="),
    ],
)
def test_tokens_that_cannot_be_made(local_world, arguments):
    assert mountctl(local_world, "token", "create", *arguments, status=2).stdout == ""
    assert tokens.list_tokens(local_world.store) == []


def test_expiry_and_the_limit(world, monkeypatch):
    lasting = tokens.create(world.store, SCOUT)
    brief = tokens.create(world.store, SCOUT, expires_ms=world.store.now_ms() + 300)
    eventually(lambda: tokens.verify(world.store, brief.secret) is None)
    assert tokens.verify(world.store, lasting.secret) == lasting.token
    assert tokens.verify(world.store, lasting.secret[:-1]) is None
    monkeypatch.setattr(tokens, "MAX_TOKENS", 2)
    with pytest.raises(TooLarge):
        tokens.create(world.store, SCOUT)
