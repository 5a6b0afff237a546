const texts = new WeakMap();

/** Keeps the rows that have every word of the query. A word such as job:NAME must equal that one of the fields. */
export function search(rows, query, textOf, fields = []) {
  const tests = query
    .split(/\s+/)
    .filter(Boolean)
    .map((word) => {
      const field = fields.find((name) => word.startsWith(`${name}:`));
      const wanted = field ? word.slice(field.length + 1) : word.toLowerCase();
      if (field) return (row) => (row[field] ?? "") === wanted;
      return (row) => {
        if (!texts.has(row)) texts.set(row, textOf(row).join("\n").toLowerCase());
        return texts.get(row).includes(wanted);
      };
    });
  return rows.filter((row) => tests.every((test) => test(row)));
}
