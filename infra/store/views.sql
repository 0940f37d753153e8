-- Flamelake's store as views in DuckDB, with no server running:
--
--   SET VARIABLE store = 's3://profiles/prod';   -- by default ./flamelake-data
--   .read views.sql
--   SELECT function, sum(value) FROM samples WHERE type = 'cpu' GROUP BY 1 ORDER BY 2 DESC LIMIT 10;
--
-- The views show the store as it was when this file was read. Read it again to see what is newer.

SET VARIABLE flamelake_root = rtrim(coalesce(getvariable('store'), 'flamelake-data'), '/') || '/';

-- The newest snapshot, and the commits after it.
CREATE OR REPLACE TEMP TABLE flamelake_catalog AS
WITH files AS (
  SELECT regexp_extract(filename, '(\d{20})\.\w+\.json$', 1)::BIGINT AS version,
         filename LIKE '%.snapshot.json' AS is_snapshot,
         filename, content::JSON AS content
  FROM read_text(getvariable('flamelake_root') || 'catalog/*.json')
), base AS (
  SELECT coalesce(max(version), 0) AS version FROM files WHERE is_snapshot
)
SELECT files.*, base.version AS base
FROM files, base
WHERE CASE WHEN is_snapshot THEN files.version = base.version ELSE files.version > base.version END;

SET VARIABLE flamelake_version = (
  SELECT CASE
    WHEN count(*) = 0 THEN error('there is no Flamelake store at ' || getvariable('flamelake_root'))
    WHEN max((content ->> 'format')::INT) > 2 THEN error('the store is newer than this views.sql')
    WHEN count(*) FILTER (NOT is_snapshot) <> max(version - base)
      THEN error('the catalog lacks a commit, or changed while it was read; read this file again')
    ELSE max(version)
  END
  FROM flamelake_catalog
);

-- A filed block has left the catalog's root for its day's manifest.
CREATE OR REPLACE TEMP TABLE flamelake_gone AS
SELECT unnest((content -> 'removed')::VARCHAR[]) AS id FROM flamelake_catalog
UNION SELECT unnest((content -> 'filed')::VARCHAR[]) FROM flamelake_catalog;

-- With one file of the catalog, since DuckDB refuses an empty list.
SET VARIABLE flamelake_manifests = (
  WITH named AS (SELECT unnest((content -> 'manifests')::JSON[]) AS manifest FROM flamelake_catalog)
  SELECT coalesce(list(getvariable('flamelake_root') || (manifest ->> 'path')), [])
    || [(SELECT max(filename) FROM flamelake_catalog)]
  FROM named ANTI JOIN flamelake_gone ON (manifest ->> 'id') = id
  WHERE (manifest ->> 'blocks')::BIGINT > 0
);

CREATE OR REPLACE TEMP TABLE flamelake_days AS
SELECT content::JSON AS content FROM read_text(getvariable('flamelake_manifests'))
WHERE filename NOT IN (SELECT filename FROM flamelake_catalog);

SET VARIABLE flamelake_day_count = (
  SELECT CASE WHEN count(*) + 1 < len(getvariable('flamelake_manifests'))
    THEN error('the catalog lacks a manifest, or changed while it was read; read this file again')
    ELSE count(*) END
  FROM flamelake_days
);

-- Only these count. A glob would also find the files that a merge has replaced.
CREATE OR REPLACE TEMP TABLE live_files AS
WITH added AS (
  SELECT unnest(coalesce(content -> 'blocks', content -> 'added')::JSON[]) AS block FROM flamelake_catalog
), blocks AS (
  SELECT block FROM added ANTI JOIN flamelake_gone ON (block ->> 'id') = id
  UNION ALL SELECT unnest((content -> 'blocks')::JSON[]) FROM flamelake_days
), files AS (
  SELECT block ->> 'id' AS block, unnest((block -> 'files')::JSON[]) AS file FROM blocks
)
SELECT block, file ->> 'table' AS "table", getvariable('flamelake_root') || (file ->> 'path') AS path FROM files;

SET VARIABLE flamelake_files = (
  SELECT CASE
    WHEN count(*) FILTER ("table" = 'samples') = 0 THEN error('the store has no samples yet')
    ELSE {
      frames: list(path) FILTER ("table" = 'frames'),
      tree: list(path) FILTER ("table" = 'tree'),
      profiles: list(path) FILTER ("table" = 'profiles'),
      samples: list(path) FILTER ("table" = 'samples')
    }
  END
  FROM live_files
);

CREATE OR REPLACE TEMP MACRO flamelake_table(name) AS TABLE
FROM read_parquet(getvariable('flamelake_files')[name], hive_partitioning = false, union_by_name = true);

-- A scheduled CPU profile stands for its round, and shares the time with a capture beside it.
CREATE OR REPLACE TEMP VIEW flamelake_sampled AS
WITH nominal AS (
    SELECT block, profile, duration, round_interval, epoch_ns(time) AS taken,
        [labels['tenant'], labels['cluster'], service, instance, type] AS process,
        coalesce(round * 1000000000, taken) AS first,
        first + coalesce(round_interval, duration) AS last
    FROM flamelake_table('profiles')
    WHERE endpoint = 'cpu' AND status = 'ok' AND kind = 'delta' AND duration > 0
), bounded AS (
    SELECT *, CASE
        WHEN last > lead(first) OVER own THEN least(last, lead(taken) OVER own)
        WHEN lead(round_interval) OVER own IS NULL AND lead(first) OVER own - last < round_interval THEN last
        WHEN round_interval IS NULL AND lead(first) OVER own - last < lead(round_interval) OVER own
            THEN lead(first) OVER own
    END AS boundary
    FROM nominal WINDOW own AS (PARTITION BY process ORDER BY taken)
)
SELECT block, profile,
    greatest(coalesce(boundary, last) - coalesce(lag(boundary) OVER own, first), 0) AS stands_for,
    round(duration / 1e9) * 1e9 AS asked,
    CASE
        WHEN round_interval IS NULL AND stands_for = duration THEN 1
        WHEN abs(duration - asked) <= asked / 40 THEN stands_for / asked
        ELSE stands_for / duration
    END AS ratio
FROM bounded WINDOW own AS (PARTITION BY process ORDER BY taken);

-- A push without a duration stands for the time since the last. The silence after an eBPF
-- profiler's is idle time. The Go SDK's first upload holds its process's whole past.
CREATE OR REPLACE TEMP VIEW flamelake_pushed AS
WITH spaced AS (
    SELECT *, epoch_ns(time) AS taken,
        taken - max(taken) OVER (own RANGE BETWEEN 300000000000 PRECEDING AND 1 PRECEDING) AS since_last,
        min(taken) OVER (own RANGE BETWEEN 1 FOLLOWING AND 300000000000 FOLLOWING) - taken AS until_next,
        lag(total) OVER own AS last_total
    FROM flamelake_table('profiles')
    WHERE source = 'push' AND instance <> '' AND kind = 'delta'
    WINDOW own AS (PARTITION BY labels['tenant'], labels['cluster'], service, instance, labels['process.pid'], type
        ORDER BY epoch_ns(time))
), judged AS (
    SELECT *, coalesce(labels['pyroscope_spy'] = 'gospy' AND regexp_matches(type, '^(alloc|mutex|block)_') AND (
        since_last IS NULL
        OR (taken % 1000000000 <> 0 AND (taken - duration // 1000 * 1000) % 1000000000 IN (0, 1000) AND total // 2 > last_total)
    ), false) AS is_first
    FROM spaced
)
SELECT block, profile, CASE WHEN is_first THEN 0 ELSE 1 END AS ratio, CASE
    WHEN is_first THEN 0
    WHEN duration = 0 THEN coalesce(since_last, until_next, 0)
    WHEN labels['silent_when_idle'] IS NOT NULL OR (labels['process.pid'] IS NOT NULL AND labels['telemetry.sdk.name'] IS NULL
        AND coalesce(labels['process.executable.path'], labels['process.executable.name']) IS NOT NULL)
        THEN greatest(duration, until_next)
    ELSE duration
END AS stands_for
FROM judged;

CREATE OR REPLACE TEMP VIEW flamelake_weighed AS
SELECT stored.*, round(coalesce(sampled.ratio, pushed.ratio, 1) * 720720) / 720720 AS weight,
    coalesce(sampled.stands_for, pushed.stands_for, duration) AS stands_for
FROM flamelake_table('profiles') stored
LEFT JOIN flamelake_sampled sampled USING (block, profile)
LEFT JOIN flamelake_pushed pushed USING (block, profile);

CREATE OR REPLACE TEMP MACRO flamelake_weighted(observed, weight) AS
CASE WHEN weight = 1 THEN observed ELSE round(observed * weight)::BIGINT END;

-- A failed attempt does not count once a success with its id is stored.
CREATE OR REPLACE TEMP VIEW profiles AS
SELECT * EXCLUDE (block, profile, scale, stands_for) REPLACE (
        stands_for AS duration,
        flamelake_weighted(total, weight) AS total,
        flamelake_weighted(truncated_total, weight) AS truncated_total
    ),
    total AS observed_total, duration AS observed_duration
FROM flamelake_weighed
WHERE status = 'ok' OR profile_id NOT IN (SELECT profile_id FROM flamelake_table('profiles') WHERE status = 'ok');

CREATE OR REPLACE TEMP VIEW nodes AS
SELECT block, node, depth, name, file, line
FROM flamelake_table('tree') JOIN flamelake_table('frames') USING (block, frame);

-- Nodes are in pre-order, so a parent is the nearest earlier node that is one less deep.
CREATE OR REPLACE TEMP VIEW stacks AS
WITH RECURSIVE edges AS MATERIALIZED (
  SELECT child.block, child.node, child.name, parent.node AS parent
  FROM nodes child
  ASOF LEFT JOIN flamelake_table('tree') parent
    ON parent.block = child.block AND parent.depth + 1 = child.depth AND parent.node < child.node
), paths AS (
  SELECT block, node, [name] AS stack FROM edges WHERE parent IS NULL
  UNION ALL
  SELECT edges.block, edges.node, list_append(paths.stack, edges.name)
  FROM paths JOIN edges ON edges.block = paths.block AND edges.parent = paths.node
)
FROM paths;

-- A stored label is text, a number, a number with its unit, or a list of those.
CREATE OR REPLACE TEMP MACRO flamelake_label(stored) AS array_to_string(
  list_transform(
    CASE json_type(stored) WHEN 'ARRAY' THEN stored::JSON[] ELSE [stored] END,
    lambda one: coalesce(one ->> 'value', one ->> '$')
  ),
  ','
);

-- `samples` without `stack`, which is much the slowest column.
CREATE OR REPLACE TEMP VIEW leaves AS
SELECT time, service, instance, labels,
       map_from_entries(list_transform(
         map_entries(coalesce(sample_labels, '{}')::JSON::MAP(VARCHAR, JSON)),
         lambda label: (label.key, flamelake_label(label.value))
       )) AS sample_labels,
       type, kind, unit, flamelake_weighted(value * scale, weight) AS value, name AS function, profile_id,
       nullif(file, '') AS file, nullif(line, 0) AS line, span_id, trace_id, round, capture_id,
    weight, stored.value * scale AS observed_value, block, node
FROM flamelake_table('samples') stored
JOIN flamelake_weighed USING (block, profile)
LEFT JOIN nodes USING (block, node);

CREATE OR REPLACE TEMP VIEW samples AS
SELECT leaves.* EXCLUDE (block, node), coalesce(stack, []) AS stack
FROM leaves LEFT JOIN stacks USING (block, node);
