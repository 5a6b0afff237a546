// Request signatures (RFC 9421), for a server that takes nothing else.

const encode = (text) => new TextEncoder().encode(text);
const sha256 = async (bytes) => new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
const hex = (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
const base64 = (bytes) => btoa(String.fromCharCode(...bytes));

// What comes before the seed in the PKCS #8 form of an Ed25519 key.
const pkcs8Prefix = [0x30, 0x2e, 0x02, 0x01, 0x00, 0x30, 0x05, 0x06, 0x03, 0x2b, 0x65, 0x70, 0x04, 0x22, 0x04, 0x20];

/** Returns a function that gives the headers for a request. */
export async function signer(apiKey) {
  if (!crypto.subtle) throw new Error("This server takes only signed requests, which a browser makes only over HTTPS or to localhost.");
  const seed = await sha256(encode(`sandlot request signing\n${apiKey}`));
  const key = await crypto.subtle.importKey("pkcs8", new Uint8Array([...pkcs8Prefix, ...seed]), "Ed25519", true, ["sign"]);
  const { x } = await crypto.subtle.exportKey("jwk", key);
  const publicKey = Uint8Array.from(atob(x.replaceAll("-", "+").replaceAll("_", "/")), (character) => character.charCodeAt(0));
  const keyID = `key-${hex(await sha256(publicKey)).slice(0, 20)}`;

  return async (method, url, json) => {
    const headers = json === undefined ? {} : { "content-digest": `sha-256=:${base64(await sha256(encode(json)))}:` };
    const covered = Object.entries({ "@method": method, "@path": url.pathname, "@query": url.search || "?", ...headers });
    const names = covered.map(([name]) => `"${name}"`).join(" ");
    const parameters = `(${names});created=${Math.floor(Date.now() / 1000)};keyid="${keyID}";nonce="${crypto.randomUUID()}"`;
    const base = [...covered, ["@signature-params", parameters]].map(([name, value]) => `"${name}": ${value}`).join("\n");
    const signature = new Uint8Array(await crypto.subtle.sign("Ed25519", key, encode(base)));
    return { ...headers, "signature-input": `sandlot=${parameters}`, signature: `sandlot=:${base64(signature)}:` };
  };
}
