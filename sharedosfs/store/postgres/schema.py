"""The tables, all in the schema `sharedosfs`. A database holds one store."""

from sharedosfs.errors import SharedOSError
from sharedosfs.store.postgres.connection import number
from sharedosfs.store.postgres.pool import Pool

VERSION = 1

_CREATE = f"""
DO $$ BEGIN
    -- Machines that start at the same moment take turns.
    PERFORM pg_advisory_xact_lock(hashtext('sharedosfs'));
    IF EXISTS (SELECT FROM pg_tables WHERE schemaname = 'sharedosfs' AND tablename = 'about') THEN
        RETURN;
    END IF;
    IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'sharedosfs') THEN
        CREATE SCHEMA sharedosfs;
    END IF;

    -- Writers take turns by locking this table.
    CREATE TABLE sharedosfs.about (version bigint NOT NULL);
    INSERT INTO sharedosfs.about VALUES ({VERSION});

    -- Every table of the catalog. A key starts with its table's name.
    CREATE TABLE sharedosfs.rows (key bytea PRIMARY KEY, value bytea NOT NULL) WITH (fillfactor = 85);

    CREATE TABLE sharedosfs.objects (digest bytea PRIMARY KEY, born bigint NOT NULL, data bytea NOT NULL);
    ALTER TABLE sharedosfs.objects ALTER data SET STORAGE EXTERNAL;

    -- The latest commits. `news` brings caches forward; `keys` and `before` take readers back;
    -- `token` tells a writer whose reply was lost whether the commit is its own. It has one byte more
    -- until the commit is known to be on disk.
    CREATE TABLE sharedosfs.commits (
        version bigint PRIMARY KEY, token bytea NOT NULL, news bytea, keys bytea[], before bytea[]
    );
    INSERT INTO sharedosfs.commits VALUES (0, uuid_send(gen_random_uuid()));

    -- Each mount's lease, and the last commit or barrier for which it has answered each message.
    CREATE TABLE sharedosfs.mounts (
        id text PRIMARY KEY,
        about bytea NOT NULL,
        expires timestamptz NOT NULL,
        changed bigint NOT NULL,
        grants bigint NOT NULL,
        barrier bigint NOT NULL DEFAULT 0,
        barriers_asked bigint NOT NULL DEFAULT 0
    ) WITH (fillfactor = 30);

    CREATE TABLE sharedosfs.vectors (key bytea PRIMARY KEY, vector bytea NOT NULL);
END $$
"""
_EXISTS = "SELECT FROM pg_tables WHERE schemaname = 'sharedosfs' AND tablename = 'about'"


def prepare(pool: Pool, *, create: bool) -> None:
    if not pool.run((_EXISTS,))[0]:
        if not create:
            raise SharedOSError(
                "the database holds no store; check the URL in settings.json, or restore it from a backup"
            )
        pool.run((_CREATE,))
    rows = pool.run(("SELECT version FROM sharedosfs.about",))[0]
    found = number(rows[0][0]) if rows else None
    if found != VERSION:
        raise SharedOSError(
            f"the database has schema version {found}, and this sharedosfs uses version {VERSION}; "
            "run the same release on every machine"
        )
