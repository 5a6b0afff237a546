import { get } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { live } from "../lib/live.js";
import { Table } from "../lib/table.js";
import { badge, empty, heading, when } from "../lib/widgets.js";

const urgency = (alert) => ["firing", "pending", "ok"].indexOf(alert.state);

const columns = [
  { name: "State", cell: (alert) => badge(alert.state), sort: urgency },
  {
    name: "Alert",
    kind: "prose",
    cell: (alert) => [h("strong", alert.name), h("div.muted", alert.state === "ok" && "Fires when: ", alert.summary)],
    sort: (alert) => alert.name,
  },
  { name: "Severity", cell: (alert) => alert.severity, sort: (alert) => alert.severity },
  { name: "Node", cell: (alert) => h("span.mono", alert.node), sort: (alert) => alert.node ?? "" },
  { name: "Value", kind: "figure", cell: (alert) => number(alert.value) },
  { name: "Threshold", kind: "figure", cell: (alert) => number(alert.threshold) },
  { name: "Since", kind: "figure", cell: (alert) => when(alert.since) },
];

export function alerts({ signal }) {
  const table = new Table("Alerts", (alert) => `${alert.name} ${alert.node}`, columns);
  const count = h("span.muted");
  const body = live(signal, 3, table.element, async () => {
    const all = (await get("v1/alerts", { signal })).alerts.sort((a, b) => urgency(a) - urgency(b));
    const inState = (state) => `${number(all.filter((alert) => alert.state === state).length)} ${state}`;
    update(count, ["firing", "pending", "ok"].map(inState).join(", "));
    table.show(all, () => empty("No node has reported its alerts."));
  });
  return h("div", heading("Alerts", count), body);
}
