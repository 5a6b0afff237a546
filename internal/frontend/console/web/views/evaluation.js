import { get } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { counted, number, percent } from "../lib/format.js";
import { failure } from "../lib/live.js";
import { href } from "../lib/route.js";
import { readResults, score } from "../lib/scores.js";
import { Table } from "../lib/table.js";
import { badge, empty, heading, meter, sandboxLink, tile } from "../lib/widgets.js";

const mostMarks = 32;

function toneOf(rollout, task) {
  if (!rollout.counts) return "muted";
  if (rollout.reward === null || rollout.reward <= task.floor) return "bad";
  return rollout.reward >= task.full ? "good" : "warn";
}

const flagged = (rollouts) => rollouts.filter((rollout) => rollout.rules.length > 0).length;

function marks(task) {
  const mark = (rollout) => h("i.mark", { "data-tone": toneOf(rollout, task), title: rollout.cause?.code ?? number(rollout.reward) });
  return [task.rollouts.slice(0, mostMarks).map(mark), task.rollouts.length > mostMarks && " …"];
}

const taskColumns = [
  { name: "Task", cell: (task) => h("a", { href: href(["evaluation"], { task: task.key }) }, task.name), sort: (task) => task.name },
  {
    name: "Mean reward",
    cell: (task) => meter((task.mean - task.floor) / (task.full - task.floor), number(task.mean), "blue"),
    sort: (task) => (task.values.length > 0 ? task.mean : Number.NEGATIVE_INFINITY),
  },
  { name: "Rollouts", kind: "fills", cell: marks },
  { name: "Passed", kind: "figure", cell: (task) => `${task.passed} of ${task.values.length}`, sort: (task) => task.passed },
  { name: "Left out", kind: "figure", cell: (task) => task.rollouts.length - task.values.length },
  { name: "With findings", kind: "figure", cell: (task) => flagged(task.rollouts), sort: (task) => flagged(task.rollouts) },
];

const rolloutColumns = (task) => [
  { name: "Trajectory", cell: (rollout) => rollout.sandboxID && sandboxLink(rollout.sandboxID) },
  {
    name: "Reward",
    cell: (rollout) => badge(rollout.cause?.code ?? number(rollout.reward), toneOf(rollout, task)),
    sort: (rollout) => rollout.reward ?? Number.NEGATIVE_INFINITY,
  },
  { name: "Findings", cell: (rollout) => rollout.rules.map((rule) => badge(rule, "bad")) },
  { name: "Cause", kind: "prose", cell: (rollout) => [!rollout.counts && "Left out: ", rollout.cause?.detail] },
];

function report({ name, rollouts, torn, unknown, scores }, taskKey) {
  const task = scores.tasks.find(({ key }) => key === taskKey);
  if (task) {
    const table = new Table("Rollouts", (rollout) => rollout.line, rolloutColumns(task));
    table.show(task.rollouts);
    return [h("h2.crumbs", h("a", { href: href(["evaluation"]) }, name), " / ", task.name), table.element];
  }
  const table = new Table("Rewards by task", ({ key }) => key, taskColumns);
  table.show(scores.tasks);
  return [
    h("h2.crumbs", name, " ", h("span.muted", rollouts[0].agent)),
    h(
      "div.tiles",
      tile("Mean reward", number(scores.mean), `over ${counted(scores.counted, "rollout")}`),
      tile("Passed", percent(scores.passed / scores.counted), `${number(scores.passed)} of them`),
      tile("Tasks", number(scores.tasks.length), `${number(scores.tasks.filter(({ passed }) => passed > 0).length)} with a pass`),
      tile("Left out", number(rollouts.length - scores.counted), "not the agent's fault"),
      tile("With findings", number(flagged(rollouts)), "signs of cheating"),
    ),
    torn > 0 && h("p.note", `Line ${torn} is unfinished, and was passed over.`),
    unknown > 0 && h("p.note", `This server does not list ${number(unknown)} of the tasks. A reward of 1 counts as a pass for those.`),
    table.element,
  ];
}

async function load(file, signal) {
  const results = await readResults(file.stream());
  // Without the server's tasks the file can still be scored, and the report says how.
  const { tasks } = await get("v1/tasks", { signal }).catch(() => ({}));
  const fullRewards = new Map(tasks?.map((task) => [task.id, task.full_reward]));
  const scores = score(results.rollouts, fullRewards);
  return { ...results, name: file.name, scores, unknown: scores.tasks.filter((task) => !fullRewards.has(task.rollouts[0].taskID)).length };
}

export function evaluation({ session: { kept }, query, signal }) {
  const body = h("div");
  const show = (...content) => body.replaceChildren(h("div", content));
  const status = h("div");
  const open = async (file) => {
    if (!file) return;
    update(status, h("p.loading", { role: "status" }, "Reading…"));
    try {
      kept.evaluation = await load(file, signal);
      update(status);
      show(report(kept.evaluation));
    } catch (error) {
      update(status, failure(new Error(`${file.name}: ${error.message}`)));
    }
    picker.value = ""; // so that the same file can be opened again once it has grown
  };
  const picker = h("input", { type: "file", hidden: true, onchange: () => open(picker.files[0]) });
  const command = h("code", "sandlot eval --out FILE");
  if (kept.evaluation) show(report(kept.evaluation, query.get("task")));
  else show(empty("No results are open.", "Open or drop the file that ", command, " wrote. It is read in this tab, and sent nowhere."));
  const ondrop = (event) => {
    event.preventDefault();
    open(event.dataTransfer.files[0]);
  };
  const button = h("button.primary", { onclick: () => picker.click() }, "Open results…");
  return h("div", { ondragover: (event) => event.preventDefault(), ondrop }, heading("Evaluation", button, picker), status, body);
}
