// A pen is the look of a character. Its colours are made here from numbers, never taken from the output.

const basic = [
  ...["#3a3632", "#f2756b", "#7fc98a", "#e8c268", "#6fb0f2", "#c99af0", "#66cbd1", "#d8d3ca"],
  ...["#8a8378", "#ff9990", "#a2e3ab", "#f7db94", "#9acaff", "#dfbcfb", "#93e3e8", "#ffffff"],
];
const rgb = (red = 0, green = 0, blue = 0) => `rgb(${red},${green},${blue})`;

function indexed(index = 0) {
  if (index < 16) return basic[index];
  if (index >= 232) return rgb(...Array(3).fill(8 + 10 * (index - 232)));
  return rgb(...[36, 6, 1].map((unit) => Math.floor((index - 16) / unit) % 6).map((level) => level && 55 + 40 * level));
}

export const plain = Object.freeze({});

const switches = {
  1: { bold: true },
  2: { faint: true },
  3: { italic: true },
  4: { underline: true },
  7: { inverse: true },
  22: { bold: false, faint: false },
  23: { italic: false },
  24: { underline: false },
  27: { inverse: false },
  39: { ink: null },
  49: { paper: null },
};

/** Applies the parameters of "select graphic rendition". */
export function restyle(before, parameters) {
  let pen = before;
  for (const rest = [...parameters]; rest.length > 0; ) {
    const code = rest.shift();
    const side = { 3: "ink", 4: "paper", 9: "ink", 10: "paper" }[Math.floor(code / 10)];
    if (code === 0) pen = plain;
    else if (code in switches) pen = { ...pen, ...switches[code] };
    else if (code === 38 || code === 48) pen = { ...pen, [side]: rest.shift() === 5 ? indexed(rest.shift()) : rgb(...rest.splice(0, 3)) };
    else if (side && code % 10 < 8) pen = { ...pen, [side]: basic[(code % 10) + (code >= 90 ? 8 : 0)] };
  }
  return pen;
}

export function styleOf(pen) {
  const [ink, paper] = pen.inverse ? [pen.paper ?? "var(--screen)", pen.ink ?? "var(--screen-ink)"] : [pen.ink, pen.paper];
  return {
    color: ink ?? "",
    backgroundColor: paper ?? "",
    fontWeight: pen.bold ? "bold" : "",
    fontStyle: pen.italic ? "italic" : "",
    opacity: pen.faint ? "0.7" : "",
    textDecoration: pen.underline ? "underline" : "",
  };
}
