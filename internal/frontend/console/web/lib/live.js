// Loading again and again, and what is shown when that fails.
import { h, update } from "./dom.js";

export const sleep = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

/** Waits for that long, or until the user comes back to the tab. While the tab is hidden, it goes on waiting. */
function rest(seconds) {
  return new Promise((resolve) => {
    const wake = () => {
      if (document.hidden) return;
      clearTimeout(timer);
      document.removeEventListener("visibilitychange", wake);
      resolve();
    };
    const timer = setTimeout(wake, seconds * 1000);
    document.addEventListener("visibilitychange", wake);
  });
}

/**
 * Calls step until the signal ends it, step returns false, or it fails for good. A hidden tab does not poll,
 * and a slow step is called less often, so that a console never keeps a server busy.
 */
export async function poll(signal, seconds, step, onerror) {
  while (!signal.aborted) {
    const began = performance.now();
    try {
      if ((await step()) === false) return;
    } catch (error) {
      if (signal.aborted) return;
      onerror(error);
      if (error.retryable === false) return;
    }
    await rest(Math.min(30, Math.max(seconds, (5 * (performance.now() - began)) / 1000)));
  }
}

export function failure(error, retry) {
  const refused = error.code === "forbidden";
  return h(
    "div.failure",
    { role: "alert" },
    h("span", h("strong", refused ? "This key may not do that: " : "That failed: "), error.message),
    error.retryable ? h("span.muted", "Trying again…") : retry && !refused && h("button", { onclick: retry }, "Try again"),
  );
}

/** Returns content, which step fills in, under a line for its errors. What was loaded stays, greyed, during one. */
export function live(signal, seconds, content, step) {
  const status = h("div", h("p.loading", { role: "status" }, "Loading…"));
  const body = h("div", { hidden: true }, content);
  const start = () =>
    poll(
      signal,
      seconds,
      async () => {
        const again = await step();
        update(status);
        body.hidden = false;
        body.classList.remove("stale");
        return again;
      },
      (error) => {
        update(status, failure(error, start));
        body.classList.add("stale");
      },
    );
  start();
  return h("div", status, body);
}
