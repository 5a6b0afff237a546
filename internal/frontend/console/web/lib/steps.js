// Groups a trajectory's events into steps: a command with all that it did, or any other event alone.
import { bytes, clip, duration, number } from "./format.js";

const starts = new Set(["exec_started", "process_started"]);

export class Steps {
  all = [];
  lastSeq = 0;
  lost = 0;
  lastTime = 0;
  ended = false;
  #commands = new Map();

  add(event) {
    this.lost += event.seq - this.lastSeq - 1;
    this.lastSeq = event.seq;
    const time = Date.parse(event.time);
    this.lastTime = Math.max(this.lastTime, time);
    this.ended ||= event.type === "destroyed";
    const isCommand = starts.has(event.type);
    const command = !isCommand && this.#commands.get(event.exec_id);
    if (command && event.type === "exec_ended") Object.assign(command, { end: event, endTime: time });
    else if (command && event.type !== "finding") command.activity.push(event);
    else {
      const step = { event, time, isCommand, activity: [], flagged: event.type === "finding" };
      if (command) command.flagged = true;
      if (isCommand) this.#commands.set(event.exec_id, step);
      this.all.push(step);
    }
  }
}

export function commandOf(event) {
  const request = event.exec ?? event.process;
  return request && (request.command ?? request.argv?.join(" ") ?? "");
}

/** One line about an event. */
export function summarise(event) {
  const { activity, change, create, data, error, finding, snapshot } = event;
  const parts = [
    commandOf(event),
    create && (create.snapshot ? `from ${create.snapshot}` : create.image),
    finding?.evidence,
    data && `${data.path ?? ""} (${bytes(data.bytes)})`,
    change && [change.path, change.to].filter(Boolean).join(" → "),
    activity && (activity.argv?.join(" ") ?? activity.path ?? activity.address ?? activity.count),
    activity?.errno,
    snapshot && (snapshot.name ?? snapshot.id),
    event.reset?.snapshot,
    event.network?.allow?.join(", "),
    event.reward !== undefined && `reward ${number(event.reward)}`,
    event.type === "forked" ? `into ${event.detail}` : event.detail,
    error && (error.detail || error.code),
  ];
  return clip(parts.filter(Boolean).join(" · "), 300);
}

/** How a step ended, as a text and a tone. */
export function verdict(step, sandboxEnded) {
  const { result, error } = step.end ?? step.event;
  if (step.event.finding) return { text: step.event.finding.rule, tone: "bad" };
  if (error) return { text: error.code, tone: "warn" };
  if (!result) return step.isCommand ? { text: sandboxEnded ? "unfinished" : "running", tone: "blue" } : { tone: "muted" };
  const text = result.outcome === "exited" ? `exit ${result.exit_code}` : result.outcome;
  return { text, tone: text === "exit 0" ? "good" : "warn", took: duration(result.duration_ms / 1000) };
}
