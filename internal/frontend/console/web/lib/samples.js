// The history behind the charts. Servers keep none, so it starts when the user signs in.
import { get, request } from "./api.js";
import { poll } from "./live.js";
import { increases, parse, quantile } from "./prometheus.js";

const sampleSeconds = 2;
export const historySeconds = 600;
export const latencySeconds = 30;
// After a longer silence, such as a hidden tab's, a line is broken off.
export const gapSeconds = 45;

const wanted = /^sandlot_((gateway_)?(operations_total|operation_duration_seconds_bucket)|gateway_queued|queue_length|node_info)$/;
const sum = (items, name = "value") => items.reduce((total, item) => total + item[name], 0);

/** Tells of "change" after each attempt. */
export class Sampler extends EventTarget {
  points = [];
  error = null;
  #last = null;
  #recent = [];

  constructor(signal) {
    super();
    const settle = (error) => {
      this.error = error;
      this.dispatchEvent(new Event("change"));
    };
    const step = async () => {
      const [text, { nodes }] = await Promise.all([
        request("GET", "metrics", { query: { no_sandboxes: true }, signal }).then((reply) => reply.text()),
        get("v1/nodes", { signal }),
      ]);
      this.add(Date.now() / 1000, text, nodes);
      settle(null);
    };
    poll(signal, sampleSeconds, step, settle);
  }

  add(time, text, nodes) {
    const series = parse(text, wanted);
    const now = [...series.values()];
    // A gateway that passes on no node's series still counts the calls that it has served.
    const prefix = now.some(({ name }) => name === "sandlot_node_info") ? "sandlot_" : "sandlot_gateway_";
    const of = (all, name, operation) => all.filter((one) => one.name === prefix + name && one.labels.operation === operation);

    const elapsed = time - this.#last?.time < gapSeconds ? time - this.#last.time : Number.NaN;
    const gained = elapsed > 0 ? increases(this.#last.series, series).filter(({ value }) => value > 0) : [];
    this.#last = { time, series };
    this.#recent = [...this.#recent.filter((earlier) => earlier.time > time - latencySeconds), { time, gained }];

    const creates = of(gained, "operations_total", "create");
    const percentiles = (operation) => {
      const buckets = this.#recent.flatMap((recent) => of(recent.gained, "operation_duration_seconds_bucket", operation));
      const bounds = of(now, "operation_duration_seconds_bucket", operation).map((bucket) => ({ ...bucket, value: 0 }));
      return [0.5, 0.9, 0.99].map((share) => quantile(share, buckets.concat(bounds)));
    };
    const up = nodes.filter((node) => node.state === "up");
    const point = {
      time,
      created: sum(creates.filter(({ labels }) => labels.code === "ok")) / elapsed,
      failed: sum(creates.filter(({ labels }) => labels.code !== "ok")) / elapsed,
      create: percentiles("create"),
      exec: percentiles("exec"),
      queuedCreates: sum(now.filter(({ name, labels }) => labels.queue === "sandboxes" || name === "sandlot_gateway_queued")),
      queuedCommands: sum(now.filter(({ labels }) => labels.queue === "commands")),
      nodes: nodes.length,
      nodesUp: up.length,
      sandboxes: sum(up, "sandboxes"),
      cpu: sum(up, "cpus_used") / sum(up, "cpus"),
      memory: sum(up, "memory_used_bytes") / sum(up, "memory_bytes"),
      memoryBytes: sum(up, "memory_bytes"),
    };
    this.points = [...this.points.filter((earlier) => earlier.time >= time - historySeconds), point];
  }
}
