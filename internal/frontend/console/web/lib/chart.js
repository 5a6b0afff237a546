// A line chart. Its legend reads out the latest point, or the one that the pointer or the arrow keys have picked.
import { h, update } from "./dom.js";
import { duration } from "./format.js";
import { gapSeconds, historySeconds } from "./samples.js";

const spans = [30, 60, 120, 300, historySeconds];

/** Returns a round number no less than value, whose half is round too. */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 4, 6, 8, 10].find((step) => step * unit >= value * 0.999999);
}

/** Each of its lines has a name, a value(point) and a tone. Its axis reaches at least to `least`. */
export class Chart {
  element = h("figure.card.chart");
  #points = [];
  #picked = null;

  constructor(title, format, least, lines) {
    Object.assign(this, { title, format, least, lines });
  }

  show(points) {
    this.#points = points;
    const end = points.at(-1).time;
    const span = spans.find((seconds) => seconds >= end - points[0].time) ?? historySeconds;
    const values = this.lines.flatMap((line) => points.map(line.value)).filter(Number.isFinite);
    const top = ceiling(Math.max(this.least, ...values));
    const x = (point) => 100 - (100 * (end - point.time)) / span;
    const y = (value) => 100 - (100 * value) / top;
    const picked = points.includes(this.#picked) ? this.#picked : null;
    const read = picked ?? points.at(-1);

    const plot = {
      tabindex: 0,
      role: "group",
      "aria-label": `${this.title}. The left and right arrows read earlier values.`,
      onpointermove: (event) => {
        const box = event.currentTarget.getBoundingClientRect();
        const distance = (point) => Math.abs(x(point) - (100 * (event.clientX - box.left)) / box.width);
        this.#pick(points.reduce((best, point) => (distance(point) < distance(best) ? point : best)));
      },
      onkeydown: (event) => {
        const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
        if (step) this.#pick(points[Math.max(0, points.indexOf(read) + step)]);
      },
      onpointerleave: () => this.#pick(null),
      onblur: () => this.#pick(null),
    };
    const entry = (line) => h("span", { "data-tone": line.tone }, h("i"), line.name, " ", h("b", this.format(line.value(read))));
    update(
      this.element,
      h("figcaption", h("h2", this.title), h("span.muted", picked && new Date(picked.time * 1000).toLocaleTimeString())),
      h("div.legend", { "aria-live": picked ? "polite" : "off" }, this.lines.map(entry)),
      h(
        "div.y-axis",
        [top, top / 2, 0].map((value) => h("span", value === 0 ? "0" : this.format(value))),
      ),
      h(
        "div.plot",
        plot,
        h(
          "svg",
          { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
          h("path.grid", { d: "M0 0H100M0 50H100M0 100H100" }),
          this.lines.toReversed().map((line) => draw(line, points, x, y)),
          picked && h("path.cursor", { d: `M${x(picked)} 0V100` }),
        ),
        values.length === 0 && h("span.muted", "None yet"),
      ),
      h("div.x-axis", h("span", `${duration(span)} ago`), h("span", "now")),
    );
  }

  #pick(point) {
    this.#picked = point;
    this.show(this.#points);
  }
}

function draw(line, points, x, y) {
  const runs = [];
  points.forEach((point, index) => {
    if (!Number.isFinite(line.value(point))) return;
    const before = points[index - 1];
    if (!before || !Number.isFinite(line.value(before)) || point.time - before.time > gapSeconds) runs.push([]);
    runs.at(-1).push([x(point).toFixed(2), y(line.value(point)).toFixed(2)]);
  });
  const outline = (run) => `M${run.join("L")}h0`;
  return [
    h("path.area", { "data-tone": line.tone, d: runs.map((run) => `${outline(run)}V100H${run[0][0]}Z`).join("") }),
    h("path.line", { "data-tone": line.tone, d: runs.map(outline).join("") }),
  ];
}
