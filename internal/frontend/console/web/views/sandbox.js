// One sandbox: its record, over a choice of panels.
import { get } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { bytes, duration, number } from "../lib/format.js";
import { live } from "../lib/live.js";
import { href } from "../lib/route.js";
import { badge, chips, empty, facts, heading, jobLink, sandboxLink, when } from "../lib/widgets.js";
import { files } from "./files.js";
import { forks } from "./forks.js";
import { terminal } from "./terminal.js";
import { trajectory } from "./trajectory.js";

const panels = new Map([
  ["", { title: "Trajectory", view: trajectory }],
  ["forks", { title: "Forks", view: forks }],
  ["files", { title: "Files", view: files, enters: true }],
  ["terminal", { title: "Terminal", view: terminal, enters: true }],
]);

const mebibytes = (count) => bytes(count * 2 ** 20);

const describe = (box, usage) =>
  facts({
    Image: box.image,
    Runtime: box.runtime,
    Job: jobLink(box.job),
    CPUs: number(box.cpus),
    "CPU time": usage && duration(usage.cpu_seconds),
    Memory: [usage && `${bytes(usage.memory_bytes)} of `, mebibytes(box.memory_mb)],
    Disk: [usage && `${bytes(usage.disk_bytes)} of `, mebibytes(box.disk_mb)],
    Network: box.network?.allow?.join(", ") ?? "none",
    Created: when(box.created_at),
    Expires: when(box.expires_at),
    "Forked from": box.forked_from && sandboxLink(box.forked_from),
    Waivers: box.waivers?.map((waiver) => badge(waiver, "warn")),
    Labels: chips(box.labels),
  });

/** Looking must not wake a sandbox unasked. */
function openPanel(panel, view, box) {
  if (!panel.enters || box?.state === "running") return panel.view(view);
  if (!box || box.state === "lost") return empty("This sandbox is no longer running.", "Only its trajectory remains.");
  const onclick = () => prompt.replaceWith(panel.view(view));
  const prompt = empty(`This sandbox is ${box.state}.`, h("button", { onclick }, "Resume it and go on"));
  return prompt;
}

export function sandbox(route) {
  const [, id, name = ""] = route.path;
  const panel = panels.get(name);
  if (!/^[a-z0-9]+$/.test(id) || !panel) return empty("There is no such page.");
  const { signal } = route;
  const view = { ...route, id, base: `v1/sandboxes/${id}` };
  const [state, record, body] = [h("span"), h("div"), h("div")];
  const tab = ([to, { title }]) => {
    const current = to === name;
    return h("a", { href: href(["sandboxes", id, to]), "aria-current": current && "page", "data-focus": current }, title);
  };
  const refresh = async () => {
    const box = await get(view.base, { signal }).catch((error) => {
      if (error.code !== "sandbox_not_found") throw error;
    });
    // The record is worth showing without it.
    const usage = box?.state === "running" && (await get(`${view.base}/usage`, { signal }).catch(() => false));
    update(state, badge(box?.state ?? "not live"));
    update(record, box && describe(box, usage));
    if (!body.hasChildNodes() && !signal.aborted) body.append(openPanel(panel, view, box));
    return Boolean(box);
  };
  if (!panel.enters) body.append(panel.view(view));
  const tabs = h("nav.tabs", { "aria-label": "Panels" }, [...panels].map(tab));
  return h("div", heading(h("span.mono", id), state), live(signal, 3, record, refresh), tabs, body);
}
