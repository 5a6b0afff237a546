// Splits a terminal's output into characters, controls and escape sequences. Strings such as titles, links and
// clipboard writes are skipped, and nothing is ever answered: output can only change the screen.

const mostSequenceCharacters = 128;
const mostParameter = 9999;

export class Parser {
  #state = "text";
  #collected = "";

  constructor(screen) {
    this.screen = screen;
  }

  write(text) {
    for (const character of text) {
      if (character === "\x1b") this.#enter("escape");
      else if (character === "\x18" || character === "\x1a") this.#enter("text");
      else if (this.#state === "string") {
        if (character === "\x07") this.#enter("text");
      } else if (character < " " || character === "\x7f") this.screen.control(character);
      else if (this.#state === "text") this.screen.print(character);
      else if (this.#state === "escape") this.#escape(character);
      else this.#sequence(character);
    }
  }

  #enter(state) {
    this.#state = state;
    this.#collected = "";
  }

  #escape(character) {
    if (character < "0") this.#collected = character;
    else if (!this.#collected && character === "[") this.#enter("sequence");
    else if (!this.#collected && "]PX^_".includes(character)) this.#enter("string");
    else {
      this.screen.escape(this.#collected + character);
      this.#enter("text");
    }
  }

  #sequence(character) {
    if (character < "@") {
      if (this.#collected.length < mostSequenceCharacters) this.#collected += character;
      return;
    }
    const match = this.#collected.match(/^(\??)([\d;:]*)$/);
    if (match) {
      // A colour may be written 38:5:N or 38:2::R:G:B. Any other parameter's parts are left out.
      const parts = match[2].split(";").flatMap((one) => (/^[34]8:/.test(one) ? one.replace("::", ":").split(":") : one.split(":", 1)));
      this.screen.sequence(
        match[1] + character,
        parts.map((digits) => Math.min(Number(digits), mostParameter)),
      );
    }
    this.#enter("text");
  }
}
