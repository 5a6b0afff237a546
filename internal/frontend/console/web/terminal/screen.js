// A terminal's grid: the part of xterm that shells, pagers and editors use. Whatever is written, its size is bounded.
import { plain, restyle } from "./pen.js";

export const mostScrollback = 2000;
const mostCellLength = 8;
const combining = /[\p{Mn}\p{Me}\u200c\u200d]/u;
const unprintable = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/u;
const wide = /[\u1100-\u115f\u2e80-\ua4cf\uac00-\ud7a3\uf900-\ufaff\ufe30-\ufe6f\uff00-\uff60\u{20000}-\u{3fffd}\p{Emoji_Presentation}]/u;
const lineDrawing = { j: "┘", k: "┐", l: "┌", m: "└", n: "┼", q: "─", t: "├", u: "┤", v: "┴", w: "┬", x: "│" };

const clamp = (value, least, most) => Math.max(least, Math.min(most, value));
// A cell is { text, pen, wide }, or missing. The one after a wide cell has no text.
const newLine = () => ({ cells: [], dirty: true });

export class Screen {
  scrollback = [];
  /** Counts the lines that have ever entered the scrollback. */
  scrolled = 0;

  constructor(rows, columns) {
    Object.assign(this, { rows, columns });
    this.#reset();
  }

  #reset() {
    Object.assign(this, { x: 0, y: 0, top: 0, bottom: this.rows - 1, pen: plain, saved: null, mainLines: null });
    Object.assign(this, {
      wraps: true,
      inserts: false,
      drawsLines: false,
      showsCursor: true,
      applicationKeys: false,
      bracketsPaste: false,
    });
    this.lines = Array.from({ length: this.rows }, newLine);
  }

  resize(rows, columns) {
    if (this.y >= rows) {
      this.#keep(this.lines.splice(0, this.y - rows + 1));
      this.y = rows - 1;
    }
    const fit = (lines) => Array.from({ length: rows }, (_, y) => ({ cells: lines[y]?.cells.slice(0, columns) ?? [], dirty: true }));
    Object.assign(this, {
      rows,
      columns,
      top: 0,
      bottom: rows - 1,
      lines: fit(this.lines),
      mainLines: this.mainLines && fit(this.mainLines),
    });
    this.#move(this.x, this.y);
  }

  print(character) {
    const isASCII = character < "\x7f";
    if (!isASCII && combining.test(character)) {
      const cell = this.#cells()[this.x - 1];
      if (cell?.text && cell.text.length < mostCellLength) this.#cells()[this.x - 1] = { ...cell, text: cell.text + character };
      return;
    }
    const text = isASCII ? (this.drawsLines && lineDrawing[character]) || character : character.replace(unprintable, "\ufffd");
    const width = !isASCII && wide.test(text) ? 2 : 1;
    // After the last column x rests beyond it, until the next character wraps.
    if (this.x + width > this.columns) {
      this.x = this.wraps ? 0 : this.columns - width;
      if (this.wraps) this.#lineFeed();
    }
    if (this.inserts) this.#insertBlanks(width);
    const cells = this.#cells();
    cells[this.x++] = { text, pen: this.pen, wide: width === 2 };
    if (width === 2) cells[this.x++] = { text: "", pen: this.pen };
  }

  control(character) {
    if (character === "\r") this.x = 0;
    else if (character === "\b") this.#move(Math.min(this.x, this.columns - 1) - 1, this.y);
    else if (character === "\t") this.#move(this.x + 8 - (this.x % 8), this.y);
    else if ("\n\v\f".includes(character)) this.#lineFeed();
  }

  escape(name) {
    if (name === "7") this.saved = { x: this.x, y: this.y, pen: this.pen };
    else if (name === "8") {
      this.#move(this.saved?.x ?? 0, this.saved?.y ?? 0);
      this.pen = this.saved?.pen ?? plain;
    } else if (name === "D" || name === "E") {
      if (name === "E") this.x = 0;
      this.#lineFeed();
    } else if (name === "M") {
      if (this.y === this.top) this.#scroll(this.top, -1);
      else this.#move(this.x, this.y - 1);
    } else if (name === "c") this.#reset();
    else if (name[0] === "(") this.drawsLines = name === "(0";
  }

  sequence(name, parameters) {
    const { x, y } = this;
    const count = parameters[0] || 1;
    switch (name) {
      case "A":
        return this.#move(x, y - count);
      case "B":
        return this.#move(x, y + count);
      case "C":
        return this.#move(x + count, y);
      case "D":
        return this.#move(Math.min(x, this.columns - 1) - count, y);
      case "E":
        return this.#move(0, y + count);
      case "F":
        return this.#move(0, y - count);
      case "G":
        return this.#move(count - 1, y);
      case "d":
        return this.#move(x, count - 1);
      case "H":
      case "f":
        return this.#move((parameters[1] || 1) - 1, count - 1);
      case "J":
        return this.#eraseScreen(parameters[0]);
      case "K":
        return this.#eraseLine(parameters[0]);
      case "X":
        return this.#erase(x, x + count);
      case "@":
        return this.#insertBlanks(count);
      case "P":
        return this.#cells().splice(x, count);
      case "L":
      case "M":
        return y >= this.top && y <= this.bottom && this.#scroll(y, name === "L" ? -count : count);
      case "S":
      case "T":
        return this.#scroll(this.top, name === "T" ? -count : count);
      case "b":
        return this.#repeat(count);
      case "r":
        return this.#setRegion(count - 1, Math.min(parameters[1] || this.rows, this.rows) - 1);
      case "s":
      case "u":
        return this.escape(name === "s" ? "7" : "8");
      case "m":
        this.pen = restyle(this.pen, parameters);
        break;
      case "h":
      case "l":
        if (parameters.includes(4)) this.inserts = name === "h";
        break;
      case "?h":
      case "?l":
        for (const mode of parameters) this.#setMode(mode, name === "?h");
    }
  }

  #cells() {
    this.lines[this.y].dirty = true;
    return this.lines[this.y].cells;
  }

  #move(x, y) {
    this.x = clamp(x, 0, this.columns - 1);
    this.y = clamp(y, 0, this.rows - 1);
  }

  #lineFeed() {
    if (this.y !== this.bottom) this.y = Math.min(this.y + 1, this.rows - 1);
    else if (this.top === 0) this.#keep(this.#scroll(0, 1));
    else this.#scroll(this.top, 1);
  }

  #keep(lines) {
    if (this.mainLines) return;
    this.scrollback.push(...lines);
    this.scrolled += lines.length;
    while (this.scrollback.length > mostScrollback) this.scrollback.shift();
  }

  /** Moves the lines from top to the region's bottom upwards, and returns those that leave. */
  #scroll(top, distance) {
    const count = Math.min(Math.abs(distance), this.bottom - top + 1);
    const [from, to] = distance > 0 ? [top, this.bottom - count + 1] : [this.bottom - count + 1, top];
    const gone = this.lines.splice(from, count);
    this.lines.splice(to, 0, ...Array.from({ length: count }, newLine));
    return gone;
  }

  #setRegion(top, bottom) {
    if (top < bottom) Object.assign(this, { top, bottom, x: 0, y: 0 });
  }

  #erase(from, to) {
    const cells = this.#cells();
    const blank = this.pen.paper ? { text: " ", pen: { paper: this.pen.paper } } : undefined;
    for (let x = from; x < Math.min(to, blank ? this.columns : cells.length); x++) cells[x] = blank;
  }

  #eraseLine(part) {
    this.#erase(part === 0 ? this.x : 0, part === 1 ? this.x + 1 : this.columns);
  }

  #eraseScreen(part) {
    if (part === 3) {
      this.scrollback = [];
      return;
    }
    this.#eraseLine(part);
    this.lines = this.lines.map((line, y) => ((y < this.y && part !== 0) || (y > this.y && part !== 1) ? newLine() : line));
  }

  #insertBlanks(count) {
    const cells = this.#cells();
    cells.splice(this.x, 0, ...Array(Math.min(count, this.columns)));
    cells.length = Math.min(cells.length, this.columns);
  }

  #repeat(count) {
    const last = this.lines[this.y].cells[this.x - 1]?.text;
    for (let left = Math.min(count, this.columns); last && left > 0; left--) this.print(String.fromCodePoint(last.codePointAt(0)));
  }

  #setMode(mode, on) {
    const flag = { 1: "applicationKeys", 7: "wraps", 25: "showsCursor", 2004: "bracketsPaste" }[mode];
    if (flag) this[flag] = on;
    if (![47, 1047, 1049].includes(mode) || on === Boolean(this.mainLines)) return;
    if (mode === 1049) this.escape(on ? "7" : "8");
    [this.lines, this.mainLines] = on ? [Array.from({ length: this.rows }, newLine), this.lines] : [this.mainLines, null];
  }
}
