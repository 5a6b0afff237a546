// Joins a display to a shell in a sandbox.
import { APIError, request } from "../lib/api.js";
import { sleep } from "../lib/live.js";
import { fromBase64, lines } from "../lib/streams.js";

const mostLineCharacters = 8 << 20;
const sliceCharacters = 16 << 10;
const frameMilliseconds = 30;

async function start(base, size) {
  const run = (shell) => request("POST", `${base}/processes`, { json: { argv: [shell], env: { TERM: "xterm-256color" }, terminal: size } });
  const reply = await run("bash").catch((error) => {
    if (error.code !== "command_not_found") throw error;
    return run("sh");
  });
  return `${base}/execs/${encodeURIComponent((await reply.json()).exec_id)}`;
}

/** Returns a function that sends input in order. What fails is not sent again, as it may have arrived. */
function inputTo(process, signal, report) {
  let waiting = "";
  let sending = false;
  return async (text) => {
    waiting += text;
    if (sending) return;
    sending = true;
    try {
      while (waiting) {
        const body = waiting;
        waiting = "";
        await request("PUT", `${process}/stdin`, { query: { keep_open: true }, body, signal });
        report();
      }
    } catch (error) {
      waiting = "";
      if (error.code !== "exec_not_found") report({ message: `Some input may be lost. ${error.message}` });
    }
    sending = false;
  };
}

/** Shows the output until the shell ends, and takes up where it was after a break. */
async function follow(process, display, signal, report) {
  const decoder = new TextDecoder();
  let offset = 0;
  let rested = performance.now();
  for (;;) {
    try {
      const reply = await request("GET", `${process}/attach`, { query: { offset, encoding: "base64" }, signal });
      report();
      for await (const line of lines(reply.body, mostLineCharacters)) {
        const event = JSON.parse(line);
        if (event.type === "result") return event.result;
        if (event.type === "error") throw new APIError(event.error);
        offset = event.offset ?? offset;
        const text = decoder.decode(fromBase64(event.data ?? ""), { stream: true });
        for (const slice of text.match(new RegExp(`.{1,${sliceCharacters}}`, "gsu")) ?? []) {
          display.write(slice);
          // A flood of output must leave time for Ctrl+C.
          if (performance.now() - rested < frameMilliseconds) continue;
          await sleep(0);
          rested = performance.now();
        }
      }
    } catch (error) {
      if (signal.aborted || error.retryable === false) throw error;
      report({ message: error.message, retryable: true });
    }
    await sleep(1);
  }
}

/** Resolves to the shell's result. The signal hangs up on it, as the closing of a terminal's window does. */
export async function runShell(base, display, signal, report) {
  const process = await start(base, display.size);
  // If one of these fails the shell is gone or out of reach, which `follow` reports.
  const tell = (route, json) => request("POST", `${process}/${route}`, { json, keepalive: true }).catch(() => {});
  const hangUp = () => tell("signal", { signal: "HUP" });
  if (signal.aborted) hangUp();
  signal.addEventListener("abort", hangUp);
  // The reply to the last input may come after the end, and must not take its place.
  let ended = false;
  const reportInput = (error) => ended || report(error);
  display.connect(inputTo(process, signal, reportInput), (size) => tell("resize", size));
  try {
    return await follow(process, display, signal, report);
  } finally {
    ended = true;
    signal.removeEventListener("abort", hangUp);
  }
}
