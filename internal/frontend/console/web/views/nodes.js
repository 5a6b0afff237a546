import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, clip, number } from "../lib/format.js";
import { live } from "../lib/live.js";
import { Table } from "../lib/table.js";
import { badge, chips, empty, heading, meter, when } from "../lib/widgets.js";

const cpuShare = (node) => node.cpus_used / node.cpus || 0;
const memoryShare = (node) => node.memory_used_bytes / node.memory_bytes || 0;
const cpuUse = (node) => meter(cpuShare(node), `${node.cpus_used.toFixed(1)} of ${node.cpus}`);
const memoryUse = (node) => meter(memoryShare(node), `${bytes(node.memory_used_bytes)} of ${bytes(node.memory_bytes)}`);

const columns = [
  { name: "Node", cell: (node) => [h("div.mono", node.id), h("div.muted", node.address)], sort: (node) => node.id ?? "" },
  {
    name: "State",
    cell: (node) => [badge(node.state), node.draining && badge("draining"), h("div.muted", when(node.down_since))],
    sort: (node) => node.state,
  },
  { name: "Sandboxes", kind: "figure", cell: (node) => number(node.sandboxes), sort: (node) => node.sandboxes },
  { name: "CPUs", kind: "stacked", cell: (node) => node.id && cpuUse(node), sort: cpuShare },
  { name: "Memory", kind: "stacked", cell: (node) => node.id && memoryUse(node), sort: memoryShare },
  {
    name: "Software",
    cell: (node) => [h("div", node.runtimes?.join(", ")), h("div.muted", { title: node.version }, clip(node.version ?? "", 16))],
  },
  { name: "Notes", kind: "prose", cell: (node) => [node.detail && h("div", node.detail), chips(node.labels)] },
];

export function nodes({ signal }) {
  const table = new Table("Nodes", (node) => `${node.id} ${node.address}`, columns);
  const body = live(signal, 2, table.element, async () => {
    table.show((await get("v1/nodes", { signal })).nodes, () => empty("This gateway knows of no nodes."));
  });
  return h("div", heading("Nodes"), body);
}
