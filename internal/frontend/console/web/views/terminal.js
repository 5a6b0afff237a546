import { h, update } from "../lib/dom.js";
import { failure } from "../lib/live.js";
import { currentRoute } from "../lib/route.js";
import { empty } from "../lib/widgets.js";
import { Display } from "../terminal/display.js";
import { runShell } from "../terminal/shell.js";

/** Makes a panel that lasts while the user stays among this sandbox's pages. */
function newPanel({ session, id, base }) {
  const leaving = new AbortController();
  const signal = AbortSignal.any([leaving.signal, session.signal]);
  const leave = () => {
    leaving.abort();
    session.kept.terminal = null;
  };
  addEventListener("hashchange", () => currentRoute().path[1] !== id && leave(), { signal });
  addEventListener("pagehide", leave, { signal });

  const [status, stage] = [h("div"), h("div")];
  const opener = (text) => h("button.primary", { onclick: open }, text);
  async function open() {
    const display = new Display();
    stage.replaceChildren(display.element);
    display.focus();
    const report = (error) => update(status, error ? failure(error) : h("div.toolbar.muted", "Shift+Tab leaves the terminal."));
    report();
    try {
      const result = await runShell(base, display, signal, report);
      update(status, h("div.toolbar", h("span", `The shell has ended with status ${result.exit_code}.`), opener("Open another")));
    } catch (error) {
      update(status, failure({ code: error.code, message: error.message }, open));
    }
    if (display.close()) status.querySelector("button")?.focus();
  }
  const warning = "It runs in the sandbox, and what you type becomes part of its trajectory.";
  update(stage, empty("No shell is open.", warning, h("br"), opener("Open a shell")));
  return h("div", status, stage);
}

export function terminal(view) {
  const { kept } = view.session;
  if (kept.terminal?.id !== view.id) kept.terminal = { id: view.id, element: newPanel(view) };
  return kept.terminal.element;
}
