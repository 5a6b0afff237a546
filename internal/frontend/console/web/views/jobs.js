import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { live } from "../lib/live.js";
import { href } from "../lib/route.js";
import { search } from "../lib/search.js";
import { Table } from "../lib/table.js";
import { badge, empty, heading, jobLink, searchField, when } from "../lib/widgets.js";

function lease(job) {
  if (job.parked_until) return [badge("parked"), " ends ", when(job.parked_until)];
  return job.expires_at ? [badge("leased", "good"), " lapses ", when(job.expires_at)] : badge("no lease");
}

const columns = [
  { name: "Job", cell: (job) => jobLink(job.name), sort: (job) => job.name },
  { name: "Lease", kind: "fills", cell: lease },
  { name: "Sandboxes", kind: "figure", cell: (job) => number(job.sandboxes), sort: (job) => job.sandboxes },
  { name: "Priority", kind: "figure", cell: (job) => job.priority, sort: (job) => job.priority },
  { name: "On lapse", cell: (job) => job.expires_at && (job.on_lapse ?? "destroy") },
  { name: "On finding", cell: (job) => job.on_finding ?? "report" },
  { name: "Findings", cell: (job) => h("a", { href: href(["findings"], { q: `job:${job.name}` }) }, "Show") },
];

export function jobs(view) {
  const table = new Table("Jobs", (job) => job.name, columns);
  let all = [];
  const draw = () =>
    table.show(
      search(all, field.value, (job) => [job.name]),
      () => (all.length > 0 ? empty("No job matches.") : empty("There are no jobs.", "Open one with ", h("code", "sandlot job open"), ".")),
    );
  const field = searchField(view, "Search jobs", draw);
  const body = live(view.signal, 3, table.element, async () => {
    all = (await get("v1/jobs", { signal: view.signal })).jobs;
    draw();
  });
  return h("div", heading("Jobs", field), body);
}
