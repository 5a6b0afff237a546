// Reads the results of `sandlot eval --out`, and scores them as that command does.
import { clip } from "./format.js";
import { lines } from "./streams.js";

const mostLineCharacters = 80 << 20;

function toRollout(result, line) {
  const hasReward = Number.isFinite(result?.reward);
  if (typeof result?.task !== "string" || (!hasReward && typeof result.cause?.code !== "string")) {
    throw new Error(`Line ${line} is not a result of sandlot eval: it needs a task, and a reward or a cause.`);
  }
  const text = (value) => clip(typeof value === "string" ? value : "", 300);
  return {
    line,
    task: text(result.task),
    taskID: text(result.task_id),
    agent: text(result.agent),
    sandboxID: text(result.sandbox_id),
    reward: hasReward ? result.reward : null,
    cause: hasReward ? null : { code: text(result.cause.code), detail: text(result.cause.detail) },
    counts: hasReward || result.cause.blame === "workload",
    rules: [...new Set(Array.isArray(result.findings) ? result.findings.map((finding) => text(finding?.rule)) : [])],
  };
}

/** Keeps little of each line. The last may be torn, as in the file of a run that goes on. */
export async function readResults(stream) {
  const rollouts = [];
  let [line, torn] = [0, 0];
  for await (const text of lines(stream, mostLineCharacters)) {
    line++;
    if (text.trim() === "") continue;
    if (torn) throw new Error(`Line ${torn} is not JSON.`);
    let result;
    try {
      result = JSON.parse(text);
    } catch {
      torn = line;
      continue;
    }
    rollouts.push(toRollout(result, line));
  }
  if (rollouts.length === 0) throw new Error(torn ? `Line ${torn} is not JSON.` : "The file has no results.");
  return { rollouts, torn };
}

const mean = (values) => (values.length > 0 ? values.reduce((total, value) => total + value / values.length, 0) : Number.NaN);

/** fullRewards has the least reward that passes, by task ID. */
export function score(rollouts, fullRewards) {
  const tasks = [...Map.groupBy(rollouts, (rollout) => `${rollout.taskID} ${rollout.task}`)].map(([key, members]) => {
    const counting = members.filter((rollout) => rollout.counts);
    const full = fullRewards.get(members[0].taskID) ?? 1;
    // Where rewards go below 0, wrecking the grading must not beat a wrong answer.
    const floor = counting.reduce((least, rollout) => Math.min(least, rollout.reward ?? 0), 0);
    const values = counting.map((rollout) => rollout.reward ?? floor);
    const passed = counting.filter((rollout) => rollout.reward !== null && rollout.reward >= full).length;
    return { key, name: members[0].task, rollouts: members, full, floor, values, passed, mean: mean(values) };
  });
  const values = tasks.flatMap((task) => task.values);
  return {
    tasks: tasks.sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true })),
    counted: values.length,
    passed: tasks.reduce((total, task) => total + task.passed, 0),
    mean: mean(values),
  };
}
