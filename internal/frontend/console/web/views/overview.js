import { Chart } from "../lib/chart.js";
import { h, update } from "../lib/dom.js";
import { bytes, duration, number, percent } from "../lib/format.js";
import { failure } from "../lib/live.js";
import { href } from "../lib/route.js";
import { latencySeconds } from "../lib/samples.js";
import { empty, heading, tile } from "../lib/widgets.js";

const line = (name, tone, field) => ({ name, tone, value: (point) => point[field] });

const percentiles = (field) =>
  ["p50", "p90", "p99"].map((name, index) => ({ name, tone: ["blue", "violet", "accent"][index], value: (point) => point[field][index] }));

const tiles = (point) => [
  tile("Sandboxes", number(point.sandboxes), `on ${point.nodesUp} of ${point.nodes} ${point.nodes === 1 ? "node" : "nodes"}`),
  tile("Creates a second", number(point.created), `${number(point.failed)} failing`),
  tile("Create p50", duration(point.create[0]), `p99 ${duration(point.create[2])}`),
  tile("Queued creates", number(point.queuedCreates), `and ${number(point.queuedCommands)} commands`),
  tile("Memory", percent(point.memory), `of ${bytes(point.memoryBytes)}`),
];

export function overview({ session: { sampler }, signal }) {
  const charts = [
    new Chart("Creates a second", number, 2, [line("made", "blue", "created"), line("failed", "bad", "failed")]),
    new Chart("Create latency", duration, 0.002, percentiles("create")),
    new Chart("Command latency", duration, 0.002, percentiles("exec")),
    new Chart("Sandboxes", number, 2, [line("live", "good", "sandboxes")]),
    new Chart("Queue", number, 2, [line("creates", "blue", "queuedCreates"), line("commands", "violet", "queuedCommands")]),
    new Chart("Capacity in use", percent, 1, [line("CPU", "blue", "cpu"), line("memory", "violet", "memory")]),
  ];
  const status = h("div");
  const figures = h("div.tiles");
  const body = h(
    "div",
    figures,
    h(
      "div.charts",
      charts.map((chart) => chart.element),
    ),
  );
  const draw = () => {
    const { points, error } = sampler;
    body.hidden = points.length === 0;
    body.classList.toggle("stale", Boolean(error));
    if (error?.code === "forbidden") {
      const link = h("a", { href: href(["sandboxes"]) }, "its own sandboxes");
      update(status, empty("A project's key cannot read the server's metrics.", "It can see ", link, "."));
    } else update(status, error ? failure(error, () => location.reload()) : body.hidden && h("p.loading", "Loading…"));
    if (body.hidden) return;
    update(figures, tiles(points.at(-1)));
    for (const chart of charts) chart.show(points);
  };
  sampler.addEventListener("change", draw, { signal });
  draw();
  return h("div", heading("Overview", h("span.muted", `Percentiles are over the last ${latencySeconds} s.`)), status, body);
}
