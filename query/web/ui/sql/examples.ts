/** Each works on any store. The first is where the page opens. */
export const EXAMPLES: { title: string; view: string; sql: string }[] = [
  {
    title: "What is stored",
    view: "table",
    sql: `SELECT service, type, count(*) AS profiles, min(time) AS oldest, max(time) AS newest
FROM profiles
WHERE status = 'ok'
GROUP BY service, type
ORDER BY service, type`,
  },
  {
    title: "The functions that burn most CPU",
    view: "chart",
    sql: `SELECT function, sum(value) / 1e9 AS seconds
FROM samples
WHERE type = 'cpu'
GROUP BY function
ORDER BY seconds DESC
LIMIT 20`,
  },
  {
    title: "The costliest function, hour by hour",
    view: "chart",
    sql: `-- The table functions reaches back through history.
SELECT time, function, sum(self) / 3600e9 AS cores
FROM functions
WHERE type = 'cpu' AND function = (
  SELECT function FROM functions WHERE type = 'cpu' GROUP BY function ORDER BY sum(self) DESC LIMIT 1
)
GROUP BY time, function
ORDER BY time`,
  },
  {
    title: "Cores per instance over time",
    view: "chart",
    sql: `SELECT date_bin(interval '1 minute', time) AS minute, instance, sum(total) * 1.0 / sum(duration) AS cores
FROM profiles
WHERE type = 'cpu' AND status = 'ok' AND duration > 0
  AND time > (SELECT max(time) FROM profiles WHERE type = 'cpu' AND status = 'ok') - interval '1 hour'
GROUP BY minute, instance
ORDER BY minute`,
  },
  {
    title: "CPU by thread",
    view: "chart",
    sql: `SELECT service || ' ' || coalesce(sample_labels['thread'], '') AS thread, sum(value) / 1e9 AS seconds
FROM samples
WHERE type = 'cpu'
GROUP BY thread
ORDER BY seconds DESC
LIMIT 20`,
  },
  {
    title: "A flame graph",
    view: "flame",
    sql: `-- The arguments are the type, a selector, and the times from and to.
SELECT * FROM flamegraph('cpu', '{}')`,
  },
  {
    title: "Failed scrapes",
    view: "table",
    sql: `SELECT service, instance, endpoint, error, count(DISTINCT time) AS times, max(time) AS last
FROM profiles
WHERE status = 'failed'
GROUP BY service, instance, endpoint, error
ORDER BY last DESC
LIMIT 100`,
  },
];
