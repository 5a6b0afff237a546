// A sandbox's directories and files. A file is shown as text or as bytes, and never rendered.
import { get, request } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { bytes } from "../lib/format.js";
import { failure, live } from "../lib/live.js";
import { href } from "../lib/route.js";
import { head } from "../lib/streams.js";
import { Table } from "../lib/table.js";
import { empty, when } from "../lib/widgets.js";

const mostTextBytes = 256 << 10;
const mostDumpedBytes = 4 << 10;
const mostDownloadBytes = 256 << 20;

const nameOf = (path) => path.slice(path.lastIndexOf("/") + 1);
const typeOf = (info) => info.target_type ?? info.type;
const link = (id, path, text) => h("a.mono", { href: href(["sandboxes", id, "files"], { path }) }, text);

function crumbs(id, path) {
  const names = path.split("/").filter(Boolean);
  const parts = names.map((name, index) => [index > 0 && "/", link(id, `/${names.slice(0, index + 1).join("/")}`, name)]);
  return h("nav.crumbs", { "aria-label": "Path" }, link(id, "/", "/"), parts);
}

async function directory({ id, base, signal }, path) {
  const { entries } = await get(`${base}/files/list`, { query: { path }, signal });
  const isDirectory = (info) => typeOf(info) === "directory";
  const name = (info) => [
    link(id, info.path, nameOf(info.path) + (isDirectory(info) ? "/" : "")),
    info.target && h("span.muted", ` → ${info.target}`),
  ];
  const table = new Table("Files", (info) => info.path, [
    { name: "Name", kind: "fills", cell: name, sort: (info) => info.path },
    { name: "Size", kind: "figure", cell: (info) => info.type === "file" && bytes(info.size), sort: (info) => info.size },
    { name: "Mode", kind: "figure", cell: (info) => h("span.mono", info.mode.toString(8).padStart(4, "0")) },
    { name: "Owner", cell: (info) => `${info.owner}:${info.group}` },
    { name: "Modified", kind: "figure", cell: (info) => when(info.modified_at), sort: (info) => Date.parse(info.modified_at) },
  ]);
  table.show(
    (entries ?? []).sort((a, b) => isDirectory(b) - isDirectory(a)),
    () => empty("This directory is empty."),
  );
  return table.element;
}

function dump(content) {
  const rows = [];
  for (let offset = 0; offset < content.length; offset += 16) {
    const row = [...content.subarray(offset, offset + 16)];
    const digits = row.map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
    const letters = row.map((byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : ".")).join("");
    rows.push(`${offset.toString(16).padStart(8, "0")}  ${digits.padEnd(47)}  ${letters}`);
  }
  return rows.join("\n");
}

function toText(content) {
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[content.subarray(0, 2).join()] ?? "utf-8";
  const text = new TextDecoder(encoding).decode(content);
  return text.includes("\0") ? null : text;
}

async function file({ base, signal }, path) {
  const read = async (most) => head((await request("GET", `${base}/files`, { query: { path }, signal })).body, most);
  const status = h("div");
  const download = async () => {
    try {
      const whole = await read(mostDownloadBytes);
      if (whole.cut) throw new Error(`It has over ${bytes(mostDownloadBytes)}: use sandlot cp.`);
      const url = URL.createObjectURL(whole.blob);
      h("a", { href: url, download: nameOf(path) }).click();
      setTimeout(() => URL.revokeObjectURL(url), 60000);
      update(status);
    } catch (error) {
      update(status, failure({ message: error.message }));
    }
  };
  const { blob, cut } = await read(mostTextBytes);
  if (blob.size === 0) return empty("This file is empty.");
  const content = new Uint8Array(await blob.arrayBuffer());
  const text = toText(content);
  const shown = text === null ? Math.min(mostDumpedBytes, content.length) : content.length;
  const extent = `${cut || shown < content.length ? "The first" : "All"} ${bytes(shown)}, as ${text === null ? "bytes" : "text"}`;
  return [
    h("div.toolbar", h("span.muted", extent), h("button", { onclick: download }, "Download")),
    status,
    h("pre.card.file", { tabindex: 0 }, text ?? dump(content.subarray(0, shown))),
  ];
}

export function files(view) {
  const { id, base, query, signal } = view;
  const path = query.get("path") ?? ".";
  const trail = h("div", crumbs(id, path === "." ? "/" : path));
  const body = h("div");
  const loaded = live(signal, 3, body, async () => {
    const info = await get(`${base}/files/stat`, { query: { path }, signal });
    update(trail, crumbs(id, info.path));
    const open = { directory, file }[typeOf(info)];
    const why = info.type === "symlink" ? `This link leads to ${info.target}, which cannot be read.` : "This is a device, pipe or socket.";
    body.replaceChildren(h("div", open ? await open(view, info.path) : empty(why)));
    return false;
  });
  return h("div", trail, loaded);
}
