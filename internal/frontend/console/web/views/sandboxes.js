import { list, mostListed } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { bytes, clip, counted, number, pairs } from "../lib/format.js";
import { live } from "../lib/live.js";
import { search } from "../lib/search.js";
import { Table } from "../lib/table.js";
import { badge, chips, empty, heading, jobLink, sandboxLink, searchField, when } from "../lib/widgets.js";

const columns = [
  { name: "Sandbox", cell: (box) => sandboxLink(box.id), sort: (box) => box.id },
  { name: "State", cell: (box) => badge(box.state), sort: (box) => box.state },
  { name: "Image", cell: (box) => h("span", { title: box.image }, clip(box.image, 40)), sort: (box) => box.image },
  { name: "Job", cell: (box) => jobLink(box.job), sort: (box) => box.job ?? "" },
  { name: "Labels", kind: "fills", cell: (box) => chips(box.labels) },
  { name: "CPUs", kind: "figure", cell: (box) => number(box.cpus), sort: (box) => box.cpus },
  { name: "Memory", kind: "figure", cell: (box) => bytes(box.memory_mb * 2 ** 20), sort: (box) => box.memory_mb },
  { name: "Created", kind: "figure", cell: (box) => when(box.created_at), sort: (box) => Date.parse(box.created_at) },
  { name: "Expires", kind: "figure", cell: (box) => when(box.expires_at), sort: (box) => Date.parse(box.expires_at) },
];

const textOf = (box) => [box.id, box.state, box.image, box.job, box.runtime, box.task, ...pairs(box.labels)];

function nothing(query) {
  if (query === "") return empty("No sandboxes are live.", "Make one with ", h("code", "sandlot create"), ".");
  const advice = /^[a-z0-9]{16,}$/.test(query)
    ? ["If it has ended, its trajectory may remain: ", sandboxLink(query)]
    : ["Try part of an ID, an image or a label, or job:NAME or state:paused."];
  return empty("No live sandbox matches.", ...advice);
}

export function sandboxes(view) {
  const table = new Table("Sandboxes", (box) => box.id, columns);
  const count = h("span.muted");
  let all = [];
  const draw = () => {
    const query = field.value.trim();
    const rows = search(all, query, textOf, ["job", "state", "runtime"]);
    const total = counted(all.length, "sandbox", "sandboxes") + (all.length >= mostListed ? ", the oldest of more" : "");
    update(count, query ? `${number(rows.length)} of ${total}` : total);
    table.show(rows, () => nothing(query));
  };
  const field = searchField(view, "Search sandboxes", () => {
    table.rewind();
    draw();
  });
  field.onkeydown = (event) => {
    const first = table.element.querySelector("a");
    if (event.key === "Enter") first?.click();
    if (event.key === "ArrowDown") first?.focus();
  };
  const body = live(view.signal, 3, table.element, async () => {
    all = (await list("sandboxes", view)).reverse();
    draw();
  });
  return h("div", heading("Sandboxes", count, field), body);
}
