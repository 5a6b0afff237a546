// Small parts that several views share.
import { h } from "./dom.js";
import { clip, pairs, percent, relative } from "./format.js";
import { href } from "./route.js";

const tones = new Map(
  Object.entries({
    good: ["running", "up", "ok"],
    warn: ["paused", "hibernated", "pending", "draining", "parked"],
    bad: ["lost", "down", "firing"],
  }).flatMap(([tone, states]) => states.map((state) => [state, tone])),
);

export const badge = (text, tone = tones.get(text)) => h("span.badge", { "data-tone": tone }, text);

export const heading = (title, ...beside) => h("header.heading", h("h1", title), beside);

export const empty = (title, ...advice) => h("div.empty", h("strong", title), advice.length > 0 && h("p", advice));

export const when = (time) => time && h("time", { datetime: time, title: new Date(time).toLocaleString() }, relative(time));

export const sandboxLink = (id, query) => h("a.mono", { href: href(["sandboxes", id], query) }, id);

export const jobLink = (name) => name && h("a", { href: href(["sandboxes"], { q: `job:${name}` }) }, clip(name, 60));

export const chips = (labels) => pairs(labels).map((pair) => h("span.chip", { title: pair }, clip(pair, 40)));

export const tile = (name, value, note) => h("div.card.tile", h("span.muted", name), h("strong", value), h("span.muted", note));

export function meter(share, text = percent(share), tone = share > 0.85 ? "bad" : "blue") {
  const width = `${Math.max(0, Math.min(1, share || 0)) * 100}%`;
  return h("span.meter", h("span.track", h("span", { "data-tone": tone, style: { width } })), text);
}

export const facts = (entries) =>
  h(
    "dl.facts",
    Object.entries(entries)
      .filter(([, value]) => value && value.length !== 0)
      .map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );

/** A search field whose text is kept in the URL, as q. */
export function searchField({ path, query }, label, onchange) {
  let timer;
  const input = h("input", { type: "search", "aria-label": label, placeholder: `${label}  ( / )`, spellcheck: "false" });
  input.value = query.get("q") ?? "";
  input.oninput = () => {
    onchange();
    // Browsers limit how often the history may change.
    clearTimeout(timer);
    const { hash } = location;
    timer = setTimeout(() => location.hash === hash && history.replaceState(null, "", href(path, { q: input.value })), 300);
  };
  return input;
}
