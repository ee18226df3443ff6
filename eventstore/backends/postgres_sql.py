"""Everything that is said to PostgreSQL. `{0}` stands for the store's schema; values are parameters.

The busy statements are functions, because a server keeps their plans even behind a transaction-mode pooler,
where prepared statements cannot be relied on.
"""

CHAINS = 64

# A plan made while the table was small must not be one that reads or sorts all of it.
_PLANNING = """SET plan_cache_mode = force_generic_plan SET jit = off
    SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off"""

CREATE = f"""
CREATE TABLE {{0}}.chains (chain bigint PRIMARY KEY, version bigint NOT NULL) WITH (fillfactor = 10);
INSERT INTO {{0}}.chains SELECT generate_series(0, {CHAINS - 1}), 0;

CREATE TABLE {{0}}.rows (key bytea PRIMARY KEY, value bytea NOT NULL) WITH (fillfactor = 90);
-- Values come compressed, and samples of them in the planner's statistics would outlive an erasure.
ALTER TABLE {{0}}.rows ALTER value SET STORAGE EXTERNAL, ALTER value SET STATISTICS 0;

CREATE FUNCTION {{0}}.scan(low bytea, high bytea, most bigint, backwards boolean, room bigint)
RETURNS SETOF {{0}}.rows LANGUAGE plpgsql STABLE {_PLANNING} AS $$
DECLARE
    page refcursor;
    item {{0}}.rows;
BEGIN
    IF backwards THEN
        OPEN page FOR SELECT * FROM {{0}}.rows WHERE key >= low AND key < high ORDER BY key DESC LIMIT most;
    ELSE
        OPEN page FOR SELECT * FROM {{0}}.rows WHERE key >= low AND key < high ORDER BY key LIMIT most;
    END IF;
    WHILE room > 0 LOOP
        FETCH page INTO item;
        EXIT WHEN NOT FOUND;
        RETURN NEXT item;
        room := room - octet_length(item.value);
    END LOOP;
    CLOSE page;
END $$;

-- Stores each write whose chain is free and at its old version, moves that chain to the new one, and returns
-- those writes' places in the arrays. `owners` has each row's write. A null value deletes its row.
CREATE FUNCTION {{0}}.apply(
    numbers bigint[], olds bigint[], news bigint[], owners bigint[], keys bytea[], vals bytea[]
) RETURNS SETOF bigint LANGUAGE plpgsql {_PLANNING} AS $$
DECLARE
    moved bigint[] := ARRAY[]::bigint[];
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    FOR i IN 1 .. cardinality(numbers) LOOP
        UPDATE {{0}}.chains SET version = news[i] WHERE chain = (
            SELECT chain FROM {{0}}.chains WHERE chain = numbers[i] AND version = olds[i]
            FOR UPDATE SKIP LOCKED
        );
        IF FOUND THEN
            moved := moved || i::bigint;
            RETURN NEXT i;
        END IF;
    END LOOP;
    INSERT INTO {{0}}.rows
        SELECT key, value FROM unnest(owners, keys, vals) AS put(owner, key, value)
        WHERE owner = ANY(moved) AND value IS NOT NULL
        ON CONFLICT (key) DO UPDATE SET value = excluded.value;
    IF array_position(vals, NULL) IS NOT NULL THEN
        DELETE FROM {{0}}.rows WHERE key = ANY(ARRAY(
            SELECT key FROM unnest(owners, keys, vals) AS put(owner, key, value)
            WHERE owner = ANY(moved) AND value IS NULL
        ));
    END IF;
END $$;
"""

CREATE_SCHEMA = "CREATE SCHEMA {0}"
ONE_CREATOR = "SELECT pg_advisory_xact_lock(hashtext('elsewhen'), hashtext($1))"
# No row without the schema; otherwise, whether it holds a store.
INSPECT = """SELECT EXISTS (SELECT FROM pg_proc WHERE pronamespace = n.oid AND proname = 'apply')
    AND EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid AND relname = 'chains')
    FROM pg_namespace n WHERE nspname = $1"""

GET = "SELECT value FROM {0}.rows WHERE key = $1"
SCAN = "SELECT * FROM {0}.scan($1, $2, $3, $4, $5)"
APPLY = "SELECT * FROM {0}.apply($1, $2, $3, $4, $5, $6)"

VERSION = "SELECT version FROM {0}.chains WHERE chain = $1"
TIP = """SELECT version, key, value FROM {0}.chains LEFT JOIN {0}.scan($2, $3, 1, true, 1) ON true
    WHERE chain = $1"""
BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
# A worker that freezes while it holds a chain is cut off.
LOCK = VERSION + " AND set_config('idle_in_transaction_session_timeout', '60s', true) <> '' FOR UPDATE"
FENCE = "UPDATE {0}.chains SET version = $3 WHERE chain = $1 AND version = $2"

OWNS = (
    "SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = (quote_ident($1) || '.rows')::regclass"
)
NEXT_TRANSACTION = "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint"
OLDER_TRANSACTIONS = """SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND (
    age(backend_xid) > age($1::text::xid8::xid)
    OR coalesce(datname = current_database(), true) AND age(backend_xmin) > age($1::text::xid8::xid))"""
REWRITE = "VACUUM FULL {0}.rows"
SIZE = "SELECT pg_total_relation_size(quote_ident($1) || '.rows')"
