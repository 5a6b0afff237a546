// Signing in, the frame of the page, and the choice of a view by the URL's fragment.
import { get, savedKey, sessionEvents, signIn, signOut } from "./lib/api.js";
import { h, update } from "./lib/dom.js";
import { poll } from "./lib/live.js";
import { currentRoute, href } from "./lib/route.js";
import { Sampler } from "./lib/samples.js";
import { empty } from "./lib/widgets.js";
import { alerts } from "./views/alerts.js";
import { evaluation } from "./views/evaluation.js";
import { findings } from "./views/findings.js";
import { jobs } from "./views/jobs.js";
import { nodes } from "./views/nodes.js";
import { overview } from "./views/overview.js";
import { sandbox } from "./views/sandbox.js";
import { sandboxes } from "./views/sandboxes.js";

const sections = new Map([
  ["", { title: "Overview", view: overview }],
  ["sandboxes", { title: "Sandboxes", view: sandboxes, detail: sandbox }],
  ["jobs", { title: "Jobs", view: jobs }],
  ["nodes", { title: "Nodes", view: nodes }],
  ["findings", { title: "Findings", view: findings }],
  ["evaluation", { title: "Evaluation", view: evaluation }],
  ["alerts", { title: "Alerts", view: alerts }],
]);

const brand = () => h("span.brand", h("img", { src: "console/icon.svg", alt: "" }), "Sandlot");

function askForKey(problem = "") {
  const input = h("input", { id: "key", type: "password", autocomplete: "current-password", required: true });
  const complaint = h("p.complaint", { role: "alert" }, problem);
  const onsubmit = (event) => {
    event.preventDefault();
    enter(input.value).catch((error) => {
      update(complaint, error.message);
      input.select();
    });
  };
  document.title = "Sign in · Sandlot";
  document.body.replaceChildren(
    h(
      "main.door",
      h(
        "form.card",
        { onsubmit },
        h("h1", brand()),
        h("label", { for: "key" }, "API key"),
        input,
        complaint,
        h("button.primary", "Sign in"),
        h("p.muted", "The key is kept in this tab alone."),
      ),
    ),
  );
  input.focus();
}

async function enter(key) {
  await signIn(key);
  const ending = new AbortController();
  sessionEvents.addEventListener(
    "ended",
    (event) => {
      ending.abort();
      askForKey(event.detail);
    },
    { once: true },
  );
  // `kept` is what views hold between visits. It goes with the key.
  showFrame({ signal: ending.signal, sampler: new Sampler(ending.signal), kept: {} });
}

function showFrame(session) {
  const main = h("main", { tabindex: -1 });
  const firing = h("span.count", { hidden: true });
  const links = new Map([...sections].map(([name, { title }]) => [name, h("a", { href: href([name]) }, title)]));
  links.get("alerts").append(firing);
  document.body.replaceChildren(
    h("button.skip", { onclick: () => main.focus() }, "Skip to the content"),
    h(
      "header.top",
      brand(),
      h("nav", { "aria-label": "Sections" }, [...links.values()]),
      h("button", { onclick: () => signOut() }, "Sign out"),
    ),
    main,
  );

  let leaving = new AbortController();
  const show = () => {
    leaving.abort();
    leaving = new AbortController();
    const { path, query } = currentRoute();
    const section = sections.get(path[0]);
    const view = (path[1] ? section?.detail : section?.view) ?? (() => empty("There is no such page."));
    for (const [name, link] of links) link.setAttribute("aria-current", name === path[0] ? "page" : "false");
    document.title = `${section?.title ?? "Not found"} · Sandlot`;
    main.replaceChildren(view({ session, path, query, signal: AbortSignal.any([session.signal, leaving.signal]) }));
    scrollTo(0, 0);
    (main.querySelector("[data-focus]") ?? main).focus({ preventScroll: true });
  };
  addEventListener("hashchange", show, { signal: session.signal });
  addEventListener("keydown", focusSearch, { signal: session.signal });
  show();

  const showFiring = (count) => {
    firing.hidden = count === 0;
    update(firing, count, h("span.spoken", " firing"));
  };
  poll(
    session.signal,
    5,
    async () => showFiring((await get("v1/alerts", session)).alerts.filter((alert) => alert.state === "firing").length),
    () => showFiring(0),
  );
}

function focusSearch(event) {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, textarea")) {
    event.preventDefault();
    search.focus();
  }
}

if (savedKey()) enter(savedKey()).catch((error) => askForKey(error.message));
else askForKey();
