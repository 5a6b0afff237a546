import { get } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { clip, counted, duration, number } from "../lib/format.js";
import { live } from "../lib/live.js";
import { commandOf, Steps, summarise, verdict } from "../lib/steps.js";
import { fromBase64 } from "../lib/streams.js";
import { pageRows, pager, stepRows, withinPages } from "../lib/table.js";
import { badge, empty } from "../lib/widgets.js";

const mostCharacters = 1 << 16;
const mostActivity = 200;
const stripSlots = 250;

const block = (name, text) => text && h("section", h("h3", name), h("pre", { tabindex: 0 }, clip(text, mostCharacters)));

const decoded = (event, text) => (text && event.encoding === "base64" ? new TextDecoder().decode(fromBase64(text)) : text);

const kindOf = (event) => ({ exec_started: "command", process_started: "process" })[event.type] ?? event.type.replaceAll("_", " ");

function particulars({ event, end, activity, isCommand }) {
  const { result, error } = end ?? event;
  const outputOf = (name) => block(name, result && decoded(end ?? event, result[name]));
  const activities = activity.slice(0, mostActivity).map((one) => `${kindOf(one)}: ${summarise(one)}`);
  if (activity.length > mostActivity) activities.push(`and ${number(activity.length - mostActivity)} more`);
  const record = { ...event, data: event.data && { ...event.data, content: undefined } };
  return [
    block("command", commandOf(event) ?? event.finding?.command),
    block("evidence", event.finding?.evidence),
    block("stdin", decoded(event, event.exec?.stdin)),
    outputOf("stdout"),
    outputOf("stderr"),
    block("error", error?.detail),
    block("content", event.type === "file_written" && decoded(event, event.data?.content)),
    block("activity", activities.join("\n")),
    block("event", !isCommand && !event.finding && JSON.stringify(record, null, 2)),
    (event.cut || end?.cut || result?.truncated) && h("p.note", "Part of this was too large to keep."),
  ];
}

const legend = () =>
  h(
    "span.legend",
    Object.entries({ good: "exit 0", warn: "failed", blue: "unfinished", bad: "finding", muted: "other" }).map(([tone, name]) =>
      h("span", { "data-tone": tone }, h("i"), name),
    ),
  );

/** The whole life at a glance. Steps that would overlap share a mark, so a long trajectory costs no more. */
function strip(steps, reveal) {
  const start = steps.all[0].time;
  const span = Math.max(1, steps.lastTime - start);
  const marks = new Map();
  for (const step of steps.all) {
    const left = (100 * (step.time - start)) / span;
    const lane = step.event.finding ? "finding" : step.isCommand ? "command" : "other";
    const tone = step.flagged ? "bad" : verdict(step, steps.ended).tone;
    const slot = `${lane} ${tone} ${Math.round((left * stripSlots) / 100)}`;
    const width = step.isCommand ? (100 * ((step.endTime ?? steps.lastTime) - step.time)) / span : 0;
    if (!(marks.get(slot)?.width >= width)) marks.set(slot, { step, left, width, lane, tone });
  }
  const mark = ({ step, left, width, lane, tone }) =>
    h(`span.${lane}`, {
      "data-tone": tone,
      title: `${kindOf(step.event)}: ${summarise(step.event)}`,
      style: { left: `${left}%`, width: `${width}%` },
      onclick: () => reveal(step),
    });
  return h(
    "div.card.strip",
    { "aria-hidden": "true" },
    h("div.lanes", [...marks.values()].map(mark)),
    h("div.x-axis", h("span", new Date(start).toLocaleString()), legend(), h("span", `+${duration(span / 1000)}`)),
  );
}

export function trajectory({ base, signal }) {
  const steps = new Steps();
  const opened = new Set();
  const body = h("div");
  let page = 0;
  let revealed = null;

  const reveal = (step) => {
    revealed = step;
    opened.add(step);
    page = Math.floor(steps.all.indexOf(step) / pageRows);
    draw();
    body.querySelector(`[data-key="${step.event.seq}"] summary`).focus();
  };
  const row = (step) => {
    const { text, tone, took } = verdict(step, steps.ended);
    const onclick = (event) => {
      event.preventDefault();
      if (!opened.delete(step)) opened.add(step);
      draw();
    };
    const summary = h(
      "summary",
      { onclick },
      h("time.muted", { title: step.event.time }, `+${duration(Math.max(0, step.time - steps.all[0].time) / 1000)}`),
      h("i", { "data-tone": step.flagged ? "bad" : tone }),
      h("span.kind", kindOf(step.event)),
      h("span.mono.gist", summarise(step.event)),
      h("span.muted", took),
      text && badge(text, tone),
    );
    const details = h("details", { open: opened.has(step) }, summary, opened.has(step) && h("div.particulars", particulars(step)));
    return h("li", { "data-key": step.event.seq, class: step.flagged && "flagged" }, details);
  };
  const draw = () => {
    if (steps.all.length === 0) return update(body, empty("No events are kept for this sandbox."));
    const found = steps.all.filter((step) => step.event.finding);
    const nextFinding = () => reveal(found.find((step) => step.event.seq > (revealed?.event.seq ?? 0)) ?? found[0]);
    page = withinPages(page, steps.all.length);
    const turnTo = (to) => {
      page = to;
      draw();
    };
    update(
      body,
      strip(steps, reveal),
      h(
        "div.toolbar",
        h("span.muted", `${counted(steps.all.filter((step) => step.isCommand).length, "command")}, ${counted(found.length, "finding")}`),
        steps.lost > 0 && badge(`${counted(steps.lost, "event")} lost`, "warn"),
        found.length > 0 && h("button", { "data-key": "next", onclick: nextFinding }, "Next finding"),
        pager(page, steps.all.length, turnTo),
      ),
      h("ol.card.steps", { onkeydown: stepRows }, steps.all.slice(page * pageRows, (page + 1) * pageRows).map(row)),
    );
  };
  return live(signal, 1, body, async () => {
    const before = steps.lastSeq;
    for (let more = true; more; ) {
      const { events, next } = await get(`${base}/events`, { query: { cursor: steps.lastSeq || "", limit: 10000 }, signal });
      for (const event of events) steps.add(event);
      more = next !== "";
    }
    if (steps.lastSeq > before || before === 0) draw();
    // A command's end can follow the destroy that caused it, so look once more.
    return !steps.ended || steps.lastSeq > before;
  });
}
