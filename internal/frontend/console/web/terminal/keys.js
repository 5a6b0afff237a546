// What a terminal sends for a key or a paste.

const cursorKeys = { ArrowUp: "A", ArrowDown: "B", ArrowRight: "C", ArrowLeft: "D", Home: "H", End: "F" };
const numberedKeys = { Insert: 2, Delete: 3, PageUp: 5, PageDown: 6, F5: 15, F6: 17, F7: 18, F8: 19, F9: 20, F10: 21 };
const otherKeys = { Enter: "\r", Backspace: "\x7f", Tab: "\t", Escape: "\x1b", F1: "\x1bOP", F2: "\x1bOQ", F3: "\x1bOR", F4: "\x1bOS" };

/** Returns nothing for a key that is the browser's, or that will arrive as text. */
export function encodeKey(event, applicationKeys) {
  const { key, ctrlKey, altKey, shiftKey } = event;
  if (event.metaKey || event.isComposing || event.getModifierState("AltGraph")) return null;
  if (shiftKey && (key === "Tab" || key === "Insert")) return null;
  if (key in cursorKeys) {
    const modifiers = shiftKey + 2 * altKey + 4 * ctrlKey;
    return `\x1b${modifiers ? `[1;${modifiers + 1}` : applicationKeys ? "O" : "["}${cursorKeys[key]}`;
  }
  if (key in numberedKeys) return `\x1b[${numberedKeys[key]}~`;
  const prefix = altKey ? "\x1b" : "";
  if (key in otherKeys) return prefix + otherKeys[key];
  if (ctrlKey)
    return /^[a-uw-z@[\\\]^_ ]$/.test(shiftKey ? key : key.toLowerCase()) ? prefix + String.fromCharCode(key.charCodeAt(0) & 31) : null;
  return altKey && /^[a-z.]$/.test(key) ? prefix + key : null;
}

/** Drops control characters, with which copied text could end the brackets and run itself. */
export function encodePaste(text, bracketed) {
  const plain = text.replace(/\r?\n/g, "\r").replace(/(?![\r\t])\p{Cc}/gu, "");
  return bracketed ? `\x1b[200~${plain}\x1b[201~` : plain;
}
