// A sortable table. Only one page of rows is in the document, so its speed does not depend on their number.
import { h, update } from "./dom.js";
import { number } from "./format.js";

export const pageRows = 100;

export function pager(page, total, turnTo) {
  const last = Math.ceil(total / pageRows) - 1;
  // A disabled button would drop the focus.
  const button = (name, to) => {
    const usable = to !== page && to >= 0 && to <= last;
    return h("button", { "aria-disabled": String(!usable), onclick: () => usable && turnTo(to) }, name);
  };
  return (
    last > 0 &&
    h(
      "nav.pager",
      { "aria-label": "Pages" },
      h("span.muted", `${number(page * pageRows + 1)}–${number(Math.min(total, (page + 1) * pageRows))} of ${number(total)}`),
      [button("First", 0), button("Previous", page - 1), button("Next", page + 1), button("Last", last)],
    )
  );
}

export const withinPages = (page, total) => Math.max(0, Math.min(page, Math.ceil(total / pageRows) - 1));

/** Lets the up and down arrows move between rows. */
export function stepRows(event) {
  const row = event.target.closest("tr, li");
  const next = { ArrowDown: row?.nextElementSibling, ArrowUp: row?.previousElementSibling }[event.key];
  const target = !event.target.matches("pre") && next?.querySelector("a, summary, button");
  if (target) {
    event.preventDefault();
    target.focus();
  }
}

/** A column has a name and a cell(row), and may have a sort(row) and a kind, which is its cells' class. */
export class Table {
  element = h("div");
  #rows = [];
  #whenEmpty;
  #page = 0;
  #order = null;

  constructor(label, keyOf, columns) {
    Object.assign(this, { label, keyOf, columns });
  }

  /** Shows the rows, or what whenEmpty returns. */
  show(rows, whenEmpty) {
    this.#rows = rows;
    this.#whenEmpty = whenEmpty;
    this.#draw();
  }

  rewind() {
    this.#page = 0;
  }

  #sorted() {
    if (!this.#order) return this.#rows;
    const { column, sign } = this.#order;
    return this.#rows
      .map((row) => [column.sort(row), row])
      .sort(([a], [b]) => sign * ((a > b) - (a < b)))
      .map(([, row]) => row);
  }

  #header(column) {
    const sign = this.#order?.column === column ? this.#order.sign : 0;
    const onclick = () => {
      this.#order = { column, sign: sign > 0 ? -1 : 1 };
      this.rewind();
      this.#draw();
    };
    const attributes = { scope: "col", class: column.kind, "aria-sort": ["descending", false, "ascending"][sign + 1] };
    return h("th", attributes, column.sort ? h("button", { onclick }, column.name) : column.name);
  }

  #draw() {
    if (this.#rows.length === 0) {
      update(this.element, this.#whenEmpty());
      return;
    }
    this.#page = withinPages(this.#page, this.#rows.length);
    const cells = (row) => this.columns.map((column) => h("td", { class: column.kind }, column.cell(row)));
    const rows = this.#sorted()
      .slice(this.#page * pageRows, (this.#page + 1) * pageRows)
      .map((row) => h("tr", { "data-key": this.keyOf(row) }, cells(row)));
    const headers = this.columns.map((column) => this.#header(column));
    update(
      this.element,
      pager(this.#page, this.#rows.length, (page) => {
        this.#page = page;
        this.#draw();
      }),
      h(
        "div.card.scrolls",
        { "data-key": "rows" },
        h("table", { "aria-label": this.label }, h("thead", h("tr", headers)), h("tbody", { onkeydown: stepRows }, rows)),
      ),
    );
  }
}
