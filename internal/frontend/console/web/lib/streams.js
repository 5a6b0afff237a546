// Bounded reading of replies and files.

/** Yields a stream's lines, without any byte order mark. */
export async function* lines(stream, mostCharacters) {
  const reader = stream.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  try {
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      const parts = chunk.value.split("\n");
      parts[0] = rest + parts[0];
      rest = parts.pop();
      yield* parts;
      if (rest.length > mostCharacters) throw new Error(`A line has over ${mostCharacters.toLocaleString("en")} characters.`);
    }
    if (rest) yield rest;
  } finally {
    reader.cancel().catch(() => {}); // a broken stream has already said so
  }
}

/** Returns a stream's first bytes as a Blob that no browser would render, and whether there are more. */
export async function head(stream, mostBytes) {
  const reader = stream.getReader();
  const chunks = [];
  let size = 0;
  while (size <= mostBytes) {
    const { done, value } = await reader.read();
    if (done) break;
    chunks.push(value);
    size += value.length;
  }
  await reader.cancel();
  return { blob: new Blob(chunks).slice(0, mostBytes, "application/octet-stream"), cut: size > mostBytes };
}

export const fromBase64 = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
