"""Who acts: a human, an agent, a service or a group."""

from typing import NamedTuple

from sharedosfs.errors import InvalidInput

ID_FIELDS = {"human": "userId", "agent": "agentId", "service": "serviceId", "group": "conversationId"}
MAX_ID_LENGTH = 256


class Address(NamedTuple):
    kind: str
    id: str

    def __str__(self) -> str:
        return f"{self.kind}:{self.id}"

    def to_json(self) -> dict[str, str]:
        return {"kind": self.kind, ID_FIELDS[self.kind]: self.id}


#: Tells the mount and the servers of one sandbox that their changes belong to one run.
RUN_VARIABLE = "SHAREDOSFS_RUN"
OWNER = Address("human", "owner")
EXTERNAL = Address("service", "external")


def parse_address(text: str) -> Address:
    """Read `agent:scout`."""
    kind, _, name = text.strip().partition(":")
    name = name.strip()
    if kind not in ID_FIELDS:
        raise InvalidInput(
            f"unknown actor kind in {text!r}; write human:NAME, agent:NAME, service:NAME or group:NAME"
        )
    if not 0 < len(name) <= MAX_ID_LENGTH or not name.isprintable():
        raise InvalidInput(
            f"{text!r} needs a name of 1 to {MAX_ID_LENGTH} printable characters, as in {kind}:scout"
        )
    return Address(kind, name)
