"""Taking back what `connect` did."""

import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

import click

from mountctl import common
from mountctl.agents.connect import CLIENT, live_grants, name_option
from mountctl.printing import safe, warn
from sharedosfs.admin.access import grants, rules
from sharedosfs.admin.access.grants import require_confirmed
from sharedosfs.agents.clients import config_files, connections, known
from sharedosfs.agents.clients.client import Client
from sharedosfs.agents.clients.connections import Local, Remote
from sharedosfs.errors import InvalidInput, NotFound
from sharedosfs.policy.addresses import OWNER, Address, parse_address
from sharedosfs.store.settings import settings_file
from sharedosfs.store.store import Store


@click.command()
@click.argument("name", metavar="CLIENT", type=CLIENT)
@name_option
def disconnect(name: str, actor: Address | None) -> None:
    """Take back what `connect` did for CLIENT.

    Revokes the grants that it made, takes the server out of the files that it edited, and forgets a remote
    server's token.
    """
    client = known.find_client(name)
    had_remote = actor is None and _disconnect_remote(client)
    had_local = False
    if settings_file(common.store_folder()).exists() or not had_remote:
        with common.open_store() as store:
            had_local = _disconnect_local(store, client, actor or parse_address(client.actor))
    if not (had_remote or had_local):
        raise NotFound(f"{name} is not connected; if it has a name of its own, give that with --as")


def _disconnect_remote(client: Client) -> bool:
    file = connections.remote_file(client.name)
    record = connections.load(Remote, file)
    if record is None:
        return False
    for name in record.files:
        _take_out(client, Path(name), ("url",), record.url)
    for place in client.leftovers:
        shutil.rmtree(place) if place.is_dir() else place.unlink(missing_ok=True)
    file.unlink()
    click.echo(safe(f"forgot the token for {record.url}; `mountctl token revoke` on that machine ends it"))
    return True


def _disconnect_local(store: Store, client: Client, actor: Address) -> bool:
    """Returns whether there was anything to take back."""
    file = connections.local_file(store.folder, actor, client.name)
    held = [grant.id for grant in live_grants(store, actor)]
    record = connections.load(Local, file) or Local()
    ours = [grant_id for grant_id in held if grant_id in record.grants]
    silent = []
    for grant_id in ours:
        silent += grants.revoke(store, grant_id)
        click.echo(f"revoked grant {grant_id}")
    arguments = known.server_arguments(store.folder, actor)
    files = dict.fromkeys([*map(Path, record.files), *filter(None, [client.mcp_file])])
    edited = [each for each in files if _take_out(client, each.absolute(), ("args", "command"), arguments)]
    # Its holds stay for as long as it can still write.
    for rule in rules.list_rules(store) if len(ours) == len(held) else ():
        silent += rules.remove_rule(store, rule.id) if rule.id in record.rules else []
    if ours or edited:
        connections.save(Local(projects=record.projects, rules=record.rules), file)
    if len(ours) < len(held) and actor != OWNER:
        ending = shlex.join(["mountctl", "revoke", "--actor", str(actor)])
        warn(f"warning: {actor} still has grants that `connect` did not make; `{ending}` ends them")
    require_confirmed(list(dict.fromkeys(silent)))
    return bool(ours or edited)


def _take_out(client: Client, file: Path, keys: Sequence[str], ending: Sequence[str]) -> bool:
    """Remove the file's entry if the first of `keys` in it ends thus.

    Otherwise it now serves another actor or store.
    """
    try:
        entry = config_files.server_in(client, file)
        value = next((entry[key] for key in keys if key in entry), ())
        if not isinstance(value, Sequence) or value[-len(ending) :] != ending:
            return False
        config_files.remove_server(client, file)
    except InvalidInput as error:
        warn(f"warning: {error}")
        return False
    click.echo(safe(f"removed the server from {file}"))
    return True
