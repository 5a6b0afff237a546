// Calls to the public API, with the user's key.
import { sleep } from "./live.js";
import { signer } from "./sign.js";

const storageName = "sandlot-key-1";
const replySeconds = 30;
const pageSize = 10000;
export const mostListed = 100000;

/** Tells of "ended", whose detail is the reason. */
export const sessionEvents = new EventTarget();
let credentials = null;

export class APIError extends Error {
  constructor({ detail, code, retryable }) {
    super(detail);
    Object.assign(this, { code, retryable });
  }
}

export const savedKey = () => sessionStorage.getItem(storageName);

export async function signIn(typed) {
  const key = typed.trim();
  const bytes = String.fromCharCode(...new TextEncoder().encode(key));
  if (/\p{Cc}/u.test(key)) throw new Error("An API key has no control characters.");
  const signs = document.documentElement.dataset.auth === "signature";
  credentials = signs ? await signer(key) : () => ({ authorization: `Bearer ${bytes}` });
  // Of the routes that any key may call, this one answers even at a gateway whose nodes are all down.
  const check = async () => (await request("GET", "openapi.json")).body.cancel();
  await check().catch(async (error) => {
    if (!error.retryable || !signs) throw error;
    await sleep(1); // a server refuses what was signed in the second of its start
    await check();
  });
  sessionStorage.setItem(storageName, key);
}

export function signOut(reason = "") {
  // Listeners still have the key, to hang up on a shell.
  sessionEvents.dispatchEvent(new CustomEvent("ended", { detail: reason }));
  credentials = null;
  sessionStorage.removeItem(storageName);
}

/** Returns a successful reply, or throws an APIError. The path is relative, so a proxy may add a prefix. */
export async function request(method, path, { query = {}, json, body, signal, keepalive } = {}) {
  const url = new URL(path, document.baseURI);
  url.search = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== undefined && value !== ""));
  const text = json && JSON.stringify(json);
  const headers = await credentials(method, url, text);
  const late = new AbortController();
  const timer = setTimeout(() => late.abort(), replySeconds * 1000);
  let reply;
  try {
    const either = AbortSignal.any(signal ? [signal, late.signal] : [late.signal]);
    reply = await fetch(url, { method, headers, body: text ?? body, keepalive, cache: "no-store", redirect: "error", signal: either });
  } catch {
    signal?.throwIfAborted();
    const detail = late.signal.aborted ? `The server gave no reply in ${replySeconds} s.` : "The server cannot be reached.";
    throw new APIError({ detail, code: "unavailable", retryable: true });
  } finally {
    clearTimeout(timer);
  }
  if (reply.ok) return reply;
  const problem = await reply.json().catch(() => null);
  if (!problem?.code) throw new APIError({ detail: `The reply has the status ${reply.status}.`, retryable: reply.status >= 500 });
  if (problem.code === "unauthorized") signOut(problem.detail);
  throw new APIError(problem);
}

export const get = async (path, { query, signal }) => (await request("GET", path, { query, signal })).json();

/** Follows the pages of v1/NAME, up to mostListed entries. */
export async function list(name, { signal }) {
  let all = [];
  let cursor = "";
  do {
    const page = await get(`v1/${name}`, { query: { limit: pageSize, cursor }, signal });
    all = all.concat(page[name] ?? []);
    cursor = page.next;
  } while (cursor && all.length < mostListed);
  return all;
}
