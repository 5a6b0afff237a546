// As much of Prometheus's text format and arithmetic as the charts need.

/** Returns the series whose names match, by their text. */
export function parse(text, names) {
  const series = new Map();
  for (const line of text.split("\n")) {
    const name = line.match(/^\w+/)?.[0];
    if (!name || !names.test(name)) continue;
    const id = line.slice(0, line.lastIndexOf(" "));
    const labels = Object.fromEntries(Array.from(id.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g), (match) => match.slice(1)));
    series.set(id, { name, labels, value: Number(line.slice(id.length)) });
  }
  return series;
}

/**
 * Returns what counters have gained. One that has fallen was restarted. One that is new started from zero,
 * unless all of its node is new: that node's past is no burst.
 */
export function increases(before, after) {
  const known = new Set(Array.from(before.values(), (series) => series.labels.node));
  return Array.from(after, ([id, series]) => {
    const earlier = before.get(id)?.value ?? (known.has(series.labels.node) ? 0 : series.value);
    return { ...series, value: series.value >= earlier ? series.value - earlier : series.value };
  });
}

/** Estimates a quantile from a histogram's buckets, as histogram_quantile does. It is NaN if they are empty. */
export function quantile(share, series) {
  const counts = new Map();
  for (const { labels, value } of series) {
    const bound = labels.le === "+Inf" ? Number.POSITIVE_INFINITY : Number(labels.le);
    counts.set(bound, (counts.get(bound) ?? 0) + value);
  }
  const rank = share * counts.get(Number.POSITIVE_INFINITY);
  let [lower, below] = [0, 0];
  for (const [bound, count] of [...counts].sort(([a], [b]) => a - b)) {
    if (rank > 0 && count >= rank) return Number.isFinite(bound) ? lower + ((bound - lower) * (rank - below)) / (count - below) : lower;
    [lower, below] = [bound, count];
  }
  return Number.NaN;
}
