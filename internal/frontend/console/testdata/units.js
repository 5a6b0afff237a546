// Runs in the console's page, against the modules that need no server. The Go test reports `failures`.
const { Screen, mostScrollback } = await import("/console/terminal/screen.js");
const { Parser } = await import("/console/terminal/parser.js");
const { encodePaste } = await import("/console/terminal/keys.js");
const { Sampler } = await import("/console/lib/samples.js");
const { readResults, score } = await import("/console/lib/scores.js");
const { relative } = await import("/console/lib/format.js");
const { Steps } = await import("/console/lib/steps.js");

const failures = [];

function equal(what, got, want) {
  const [a, b] = [got, want].map((value) => JSON.stringify(value, (_, v) => (typeof v === "number" ? Number(v.toFixed(6)) : v)));
  if (a !== b) failures.push(`${what}: got ${a}, want ${b}`);
}

const textOf = (screen) => screen.lines.map(({ cells }) => Array.from(cells, (cell) => cell?.text ?? " ").join("").trimEnd()).join("|");

function written(...pieces) {
  const screen = new Screen(3, 5);
  const parser = new Parser(screen);
  for (const piece of pieces) parser.write(piece);
  return screen;
}

for (const [output, want] of [
  ["abcde\r\nf", "abcde|f|"],
  ["abcdefg", "abcde|fg|"],
  ["1\r\n2\r\n3\r\n4", "2|3|4"],
  ["abc\b\bX\x1b[K", "aX||"],
  ["abcd\r\x1b[2P\x1b[@", " cd||"],
  ["\x1b[9999;9999HZ\x1b[HA", "A||    Z"],
  ["1\r\n2\r\n3\x1b[2;3r\x1b[3;1H\nx", "1|3|x"],
  ["1\r\n2\r\n3\x1b[2H\x1b[L", "1||2"],
  ["1\r\n2\r\n3\x1b[H\x1b[M", "2|3|"],
  ["1\r\n2\x1b[H\x1bM0", "0|1|2"],
  ["1\r\n22\r\n3\x1b[2;2H\x1b[J", "1|2|"],
  ["main\x1b[?1049hother\x1b[?1049l!", "main!||"],
  ["a\x1b]0;title\x07b\x1bPq\x1b\\c\x1b[>4;2md", "abcd||"],
  ["日本語e\u0301\u202e", "日本|語e\u0301\ufffd|"],
  ["\x1b(0lqk\x1b(Bq", "┌─┐q||"],
]) {
  equal(JSON.stringify(output), textOf(written(output)), want);
  equal(`${JSON.stringify(output)} in pieces`, textOf(written(...output)), want);
}
equal("colours", written("\x1b[1;38;5;196;48:2::1:2:3m").pen, { bold: true, ink: "rgb(255,0,0)", paper: "rgb(1,2,3)" });
equal("scrollback", written("\n".repeat(3 * mostScrollback)).scrollback.length, mostScrollback);
equal("a paste", encodePaste("a\x1b[201~\r\nb", true), "\x1b[200~a[201~\rb\x1b[201~");

function fuzzTerminal() {
  let seed = 1;
  const pick = (choices) => {
    seed = (seed * 48271) % 2147483647;
    return choices[seed % choices.length];
  };
  const pieces = [..."\n\r\b\t\x07\x1b;:?(]0123789@ABCDEFGHJKLMPSTXbcdfhlmrsu日\u0301😀", "\x1b[", "\x1b[?1049", "\x1b[4", "\x1b[38;5", "9".repeat(30)];
  const screen = new Screen(4, 10);
  const parser = new Parser(screen);
  for (let round = 0; round < 50000; round++) {
    if (round % 100 === 0) screen.resize(pick([2, 4, 9]), pick([10, 11, 20]));
    const output = pick(["", "\x1b["]) + pick(pieces) + pick(pieces) + pick(pieces);
    parser.write(output);
    const { x, y, rows, columns, lines } = screen;
    const fits = lines.every(({ cells }) => cells.length <= columns && cells.every((cell) => !cell || cell.text.length < 10));
    if (!(x >= 0 && x <= columns && y >= 0 && y < rows && lines.length === rows && fits)) return `round ${round}: ${JSON.stringify(output)}`;
  }
}
equal("the screen's bounds", fuzzTerminal(), undefined);

function pointAfter(...scrapes) {
  const sampler = new Sampler(AbortSignal.abort());
  for (const [index, text] of scrapes.entries()) sampler.add(2 * index, text, []);
  return sampler.points.at(-1);
}
const scrape = (node, fast, slow, prefix = "sandlot") => `
${prefix === "sandlot" ? `sandlot_node_info{node="${node}"} 1` : ""}
${prefix}_operations_total{code="ok",node="${node}",operation="create"} ${fast + slow}
${prefix}_operation_duration_seconds_bucket{node="${node}",operation="create",le="0.01"} ${fast}
${prefix}_operation_duration_seconds_bucket{node="${node}",operation="create",le="0.1"} ${fast}
${prefix}_operation_duration_seconds_bucket{node="${node}",operation="create",le="1"} ${fast + slow}
${prefix}_operation_duration_seconds_bucket{node="${node}",operation="create",le="+Inf"} ${fast + slow}`;
const creates = (...scrapes) => [pointAfter(...scrapes).created, pointAfter(...scrapes).create];
equal("two nodes", creates(scrape("a", 5, 5) + scrape("b", 0, 0), scrape("a", 85, 5) + scrape("b", 0, 20)), [50, [0.00625, 0.55, 0.955]]);
equal("a restart", creates(scrape("a", 500, 0), scrape("a", 10, 0)), [5, [0.005, 0.009, 0.0099]]);
equal("a node that joins", creates(scrape("a", 1, 0), scrape("a", 1, 0) + scrape("b", 900, 0)), [0, [null, null, null]]);
equal("a gateway alone", creates(scrape("", 0, 0, "sandlot_gateway"), scrape("", 4, 0, "sandlot_gateway"))[0], 2);
equal("a first failure", pointAfter(scrape("a", 0, 0), 'sandlot_node_info{node="a"} 1\nsandlot_operations_total{code="x",node="a",operation="create"} 6').failed, 3);

const read = (...lines) => readResults(new Blob([lines.map((line) => (line.task ? JSON.stringify(line) : line)).join("\n")]).stream());
const cause = (blame) => ({ task: "t", reward: null, cause: { code: "x", blame } });
const scores = score((await read({ task: "t", reward: 1 }, { task: "t", reward: -2 }, cause("workload"), cause("platform"))).rollouts, new Map());
equal("scores", [scores.mean, scores.counted, scores.passed], [-1, 3, 1]);
equal("a torn line in the middle", await read("{", cause("client")).catch((error) => error.message), "Line 1 is not JSON.");
equal("an empty file", await read().catch((error) => error.message), "The file has no results.");

const steps = new Steps();
for (const [seq, type] of Object.entries({ 3: "exec_started", 4: "program_started", 6: "destroyed", 7: "exec_ended" })) {
  steps.add({ seq: Number(seq), type, exec_id: type === "destroyed" ? undefined : "e", time: "2026-01-01T00:00:00Z" });
}
equal("steps", [steps.all.length, steps.lost, steps.all[0].activity.length, steps.all[0].end.seq], [2, 3, 1, 7]);

equal("no date", ["1970-01-01T00:00:00Z", "0001-01-01T00:00:00Z"].map(relative), ["–", "–"]);
equal("a date", relative(new Date(Date.now() - 3 * 86400e3).toISOString()), "3 d ago");
