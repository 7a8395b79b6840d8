CREATE TABLE onceguard.format (application text PRIMARY KEY, version integer NOT NULL, id uuid NOT NULL);
INSERT INTO onceguard.format VALUES ('onceguard', 1, gen_random_uuid());
CREATE TABLE onceguard.kv (key text COLLATE "C" PRIMARY KEY, value text NOT NULL);
CREATE TABLE onceguard.log (seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, event text NOT NULL);
-- No query filters by these, and the server would copy some values into its statistics.
ALTER TABLE onceguard.kv ALTER value SET STATISTICS 0;
ALTER TABLE onceguard.log ALTER event SET STATISTICS 0;

-- Commits one hook, if each range that it read, from `lows` up to `highs`, still has the same row versions.
-- Gives null if so; otherwise it changes nothing and gives the low end of a range that has changed.
CREATE FUNCTION onceguard.commit_hook(
    format_version integer, ledger_id uuid, gets text[], scans text[], lows text[], highs text[], versions text[],
    keys text[], new_values text[], events text[], flush boolean
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    changed text;
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE 'a hook must be committed under READ COMMITTED';
    END IF;
    IF NOT EXISTS (
        SELECT FROM onceguard.format WHERE application = 'onceguard' AND version = format_version AND id = ledger_id
    ) THEN
        RAISE 'its format has changed, or it was replaced';
    END IF;

    -- Locks are taken in one order, so there is no deadlock. A key's writer excludes its readers. It also shares the
    -- key's first 0, 2 and 8 bytes with other writers, and a scan excludes them from the longest that covers it.
    -- The server's lock table is small, so a hook with very many keys runs alone.
    IF cardinality(lows) + cardinality(keys) > 512 THEN
        PERFORM pg_advisory_xact_lock(hashtextextended('onceguard prefix ', 0));
    ELSE
        PERFORM CASE WHEN alone THEN pg_advisory_xact_lock(id) ELSE pg_advisory_xact_lock_shared(id) END
        FROM (
            SELECT hashtextextended('onceguard ' || name, 0) AS id, bool_or(alone) AS alone,
                bool_or(name = 'prefix ') AS is_root
            FROM (
                SELECT 'prefix ', false
                UNION ALL SELECT 'key ' || unnest(gets), false
                UNION ALL SELECT 'key ' || unnest(keys), true
                UNION ALL SELECT 'prefix ' || left(unnest(keys), 2), false
                UNION ALL SELECT 'prefix ' || left(unnest(keys), 8), false
                UNION ALL
                SELECT 'prefix ' || left(scan, CASE WHEN length(scan) >= 8 THEN 8 WHEN length(scan) >= 2 THEN 2 ELSE 0 END),
                    true
                FROM unnest(scans) AS scan
            ) AS wanted (name, alone)
            GROUP BY id ORDER BY is_root DESC, id
        ) AS ordered;
    END IF;

    SELECT low INTO changed FROM unnest(lows, highs, versions) AS seen (low, high, version)
    WHERE version <> array_to_string(
        ARRAY(SELECT xmin::text FROM onceguard.kv WHERE key >= low AND key < high ORDER BY key), ' ')
    LIMIT 1;
    IF FOUND THEN
        RETURN changed;
    END IF;

    FOR at IN 1 .. cardinality(keys) LOOP
        CONTINUE WHEN new_values[at] IS NOT NULL;
        DELETE FROM onceguard.kv WHERE key = keys[at];
    END LOOP;
    INSERT INTO onceguard.kv SELECT * FROM unnest(keys, new_values) AS put (key, value) WHERE value IS NOT NULL
    ON CONFLICT (key) DO UPDATE SET value = excluded.value;
    IF flush AND NOT FOUND THEN
        -- A transaction that has changed no row is not flushed. No hook can store this key.
        INSERT INTO onceguard.kv VALUES (chr(127) || pg_backend_pid(), '');
        DELETE FROM onceguard.kv WHERE key = chr(127) || pg_backend_pid();
    END IF;
    IF cardinality(events) > 0 THEN
        INSERT INTO onceguard.log (event) SELECT unnest(events);
    END IF;

    IF NOT flush THEN
        PERFORM set_config('synchronous_commit', 'off', true);
    ELSIF current_setting('synchronous_commit') <> 'remote_apply' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    RETURN NULL;
END
$$;
