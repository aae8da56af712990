"""Converting grants of the retired `memory` and `workspace` namespaces."""

from typing import IO, TYPE_CHECKING

import click

from mountctl import common
from mountctl.common import ACTIONS, json_option
from mountctl.printing import counted, note, print_json, print_table, warn
from sharedosfs.errors import InvalidInput
from sharedosfs.policy.paths import format_path

if TYPE_CHECKING:
    from sharedosfs.store.store import Store


@click.command()
@click.argument("file", type=click.File("rb"))
@click.option(
    "--write-as", "--write", type=ACTIONS, help="What `write` becomes: some of create, replace and append."
)
@click.option("--memory-root", default="Memory", metavar="ROOT", help="Default: Memory.")
@click.option("--workspace-root", default="Workspace", metavar="ROOT", help="Default: Workspace.")
@click.option("--dry-run", is_flag=True, help="Show the new grants, and add none.")
@json_option
@common.with_store
def migrate(
    store: "Store",
    file: IO[bytes],
    write_as: tuple[str, ...] | None,
    memory_root: str,
    workspace_root: str,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Convert memory and workspace grants, and add them.

    FILE holds SharedOS grants as JSON. Old and new decisions are compared, and nothing is added if any
    would widen. No grant gains delete.
    """
    from sharedosfs.admin.access import grant_files
    from sharedosfs.agents.memory import migration
    from sharedosfs.policy.wire import grant_to_json

    roots = {"memory": memory_root, "workspace": workspace_root}
    try:
        if missing := [root for root in roots.values() if root not in store.roots]:
            raise InvalidInput(f"there is no root {missing[0]!r}; the roots are {', '.join(store.roots)}")
        old = grant_files.parse_grant_file(file.read(grant_files.MAX_FILE_BYTES + 1))
        done = migration.migrate(old, write_as, roots, grant_files.export_grants(store), store.now_ms())
        silent = [] if dry_run else grant_files.import_grants(store, done.grants).silent
    except InvalidInput as error:
        raise InvalidInput(f"nothing was migrated from {file.name}: {error}") from None
    if as_json:
        print_json(done._asdict() | {"grants": list(map(grant_to_json, done.grants)), "applied": not dry_run})
    else:
        print_table(
            ("id", "actor", "path", "scope", "actions"),
            (
                (grant.id, grant.subject, format_path(resource.path), scope, ",".join(actions))
                for grant in done.grants
                for resource, actions, scope in grant.capabilities
            ),
        )
        note(
            f"{'Would migrate' if dry_run else 'Migrated'} {counted(len(done.grants), 'grant')}. Of "
            f"{counted(done.compared, 'decision')} compared, none is wider and {done.narrowed:,} narrower."
        )
    for peer in silent:
        warn(f"warning: the mount at {peer.mount_point} has not confirmed the change; resume it")
