// Numbers and times as a person reads them.

const wholeNumbers = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const none = "–";

export function number(value) {
  if (!Number.isFinite(value)) return none;
  if (Math.abs(value) >= 1e15) return value.toExponential(2);
  return (Math.abs(value) >= 100 ? wholeNumbers : threeDigits).format(value);
}

export const counted = (count, noun, plural = `${noun}s`) => `${number(count)} ${count === 1 ? noun : plural}`;

export const percent = (share) => (Number.isFinite(share) ? `${Math.round(share * 100)}%` : none);

export function bytes(count) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.max(0, Math.min(units.length - 1, Math.floor(Math.log2(count) / 10)));
  return `${number(count / 1024 ** power)} ${units[power]}`;
}

export function duration(seconds) {
  if (!Number.isFinite(seconds)) return none;
  if (seconds < 1) return `${number(seconds * 1000)} ms`;
  if (seconds < 120) return `${number(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} d`;
}

export function relative(time) {
  if (!(Date.parse(time) > 0)) return none; // images give time zero to files that have no date
  const seconds = Math.round((Date.parse(time) - Date.now()) / 1000);
  if (seconds === 0) return "now";
  return seconds < 0 ? `${duration(-seconds)} ago` : `in ${duration(seconds)}`;
}

export const clip = (text, most) => (text.length > most ? `${text.slice(0, most).toWellFormed()}…` : text);

export const pairs = (labels) => Object.entries(labels ?? {}).map(([name, value]) => `${name}=${value}`);
