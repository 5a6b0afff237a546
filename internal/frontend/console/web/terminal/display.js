// Draws a screen as lines of text, and takes the keyboard's input.
import { arrange, h } from "../lib/dom.js";
import { encodeKey, encodePaste } from "./keys.js";
import { Parser } from "./parser.js";
import { plain, styleOf } from "./pen.js";
import { Screen } from "./screen.js";

const floodLines = 200;
const lullMilliseconds = 200;
const blank = { text: " ", pen: plain };

function runsOf(cells, cursor) {
  const runs = [];
  for (let x = 0; x < Math.max(cells.length, cursor + 1); x++) {
    const { text, pen, wide } = cells[x]?.text ? cells[x] : blank;
    const kind = [x === cursor && "caret", wide && "wide"].filter(Boolean).join(" ");
    const last = runs.at(-1);
    if (last?.pen === pen && !last.kind && !kind) last.text += text;
    else runs.push({ text, pen, kind });
    if (wide) x++;
  }
  return runs.map(({ text, pen, kind }) => h("span", { class: kind || false, style: styleOf(pen) }, text));
}

export class Display {
  #input = h("textarea", {
    "aria-label": "Terminal input. Shift+Tab leaves.",
    autocapitalize: "off",
    autocomplete: "off",
    spellcheck: "false",
  });
  #lines = h("div.lines");
  #ruler = h("span.ruler", { "aria-hidden": "true" }, "M".repeat(10));
  #viewport = h("div.viewport", { tabindex: -1 }, this.#lines);
  element = h("div.terminal", this.#ruler, this.#input, this.#viewport);

  #screen = new Screen(24, 80);
  #parser = new Parser(this.#screen);
  #elements = new WeakMap();
  #cursorLine = null;
  #scheduled = false;
  #follows = true;
  #scrolled = 0;
  #lull = null;
  #early = "";
  #send = (text) => {
    this.#early += text;
  };
  #observer = null;

  constructor() {
    const input = this.#input;
    const type = (text) => {
      this.#follows = true;
      this.#send(text);
    };
    const takeText = (event) => {
      if (event.isComposing) return;
      type(input.value);
      input.value = "";
    };
    input.addEventListener("input", takeText);
    input.addEventListener("compositionend", takeText);
    input.onkeydown = (event) => {
      const text = encodeKey(event, this.#screen.applicationKeys);
      if (!text) return;
      event.preventDefault();
      type(text);
    };
    input.onpaste = (event) => {
      event.preventDefault();
      type(encodePaste(event.clipboardData.getData("text/plain"), this.#screen.bracketsPaste));
    };
    // A selection keeps the focus, so that it can be copied.
    this.element.onclick = () => getSelection().isCollapsed && this.focus();
    this.#viewport.onscroll = ({ target }) => {
      this.#follows = target.scrollHeight - target.scrollTop - target.clientHeight < 8;
    };
  }

  /** Fits the screen to the element, if that is in the page, and returns its size. */
  get size() {
    const cell = this.#ruler.getBoundingClientRect();
    if (cell.width > 0) {
      const rows = Math.max(2, Math.floor(this.#viewport.clientHeight / cell.height));
      const columns = Math.max(10, Math.floor((10 * this.#viewport.clientWidth) / cell.width));
      if (rows !== this.#screen.rows || columns !== this.#screen.columns) this.#screen.resize(rows, columns);
    }
    return { rows: this.#screen.rows, columns: this.#screen.columns };
  }

  connect(send, resized) {
    this.#send = send;
    send(this.#early);
    this.#observer = new ResizeObserver(() => {
      resized(this.size);
      this.write("");
    });
    this.#observer.observe(this.#viewport);
  }

  focus() {
    this.#input.focus({ preventScroll: true });
  }

  /** Takes no more input, and reports whether it had the focus. */
  close() {
    const focused = document.activeElement === this.#input;
    this.#observer?.disconnect();
    this.#input.disabled = true;
    return focused;
  }

  write(text) {
    this.#parser.write(text);
    if (!this.#scheduled) requestAnimationFrame(() => this.#draw());
    this.#scheduled = true;
  }

  /** Laying the scrollback out costs far more than parsing it, so during a flood that waits for a lull. */
  #shownScrollback() {
    const { scrollback, scrolled, mainLines } = this.#screen;
    const flooding = this.#follows && scrolled - this.#scrolled > floodLines;
    this.#scrolled = scrolled;
    clearTimeout(this.#lull);
    if (flooding) this.#lull = setTimeout(() => this.write(""), lullMilliseconds);
    return mainLines || flooding ? [] : scrollback;
  }

  #draw() {
    this.#scheduled = false;
    const screen = this.#screen;
    const cursorLine = screen.showsCursor ? screen.lines[screen.y] : null;
    const elements = [...this.#shownScrollback(), ...screen.lines].map((line) => {
      if (!this.#elements.has(line)) this.#elements.set(line, h("div"));
      const element = this.#elements.get(line);
      if (line.dirty || line === cursorLine || line === this.#cursorLine) {
        element.replaceChildren(...runsOf(line.cells, line === cursorLine ? Math.min(screen.x, screen.columns - 1) : -1));
      }
      line.dirty = false;
      return element;
    });
    this.#cursorLine = cursorLine;
    arrange(this.#lines, elements);
    if (this.#follows) this.#viewport.scrollTop = this.#viewport.scrollHeight;
  }
}
