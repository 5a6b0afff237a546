import { list } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { live } from "../lib/live.js";
import { search } from "../lib/search.js";
import { Table } from "../lib/table.js";
import { badge, empty, heading, jobLink, sandboxLink, searchField, when } from "../lib/widgets.js";

const columns = [
  { name: "Sandbox", cell: (finding) => sandboxLink(finding.sandbox_id), sort: (finding) => finding.sandbox_id },
  { name: "Rule", cell: (finding) => badge(finding.rule, "bad"), sort: (finding) => finding.rule },
  { name: "Evidence", kind: "prose", cell: (finding) => finding.evidence },
  { name: "Job", cell: (finding) => jobLink(finding.job), sort: (finding) => finding.job ?? "" },
  { name: "Response", cell: (finding) => finding.response },
  { name: "Found", kind: "figure", cell: (finding) => when(finding.time), sort: (finding) => Date.parse(finding.time) },
];

const textOf = (finding) => [finding.sandbox_id, finding.rule, finding.evidence, finding.command, finding.job];

export function findings(view) {
  const table = new Table("Findings", (finding) => `${finding.sandbox_id} ${finding.rule} ${finding.exec_id}`, columns);
  let all = [];
  const draw = () =>
    table.show(search(all, field.value, textOf, ["job", "rule"]), () =>
      all.length > 0 ? empty("No finding matches.") : empty("There are no findings.", "Signs that an agent tried to cheat appear here."),
    );
  const field = searchField(view, "Search findings", draw);
  const body = live(view.signal, 10, table.element, async () => {
    all = (await list("findings", view)).reverse();
    draw();
  });
  return h("div", heading("Findings", field), body);
}
