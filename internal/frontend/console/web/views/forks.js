// A sandbox's family, from the records of the sandboxes and snapshots that still exist.
import { list } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { bytes, number } from "../lib/format.js";
import { live } from "../lib/live.js";
import { badge, chips, empty, sandboxLink, when } from "../lib/widgets.js";

const mostChildren = 100;
const mostMembers = 1000;
const mostAncestors = 50;
const mostDepth = 100;

/** Returns every member by ID, with its parent and children. One that is only known as a parent has no record. */
function relate(sandboxes, snapshots) {
  const members = new Map();
  const member = (id, isSnapshot) => {
    if (!members.has(id)) members.set(id, { id, isSnapshot, children: [] });
    return members.get(id);
  };
  const add = (record, isSnapshot, parent) => parent?.children.push(Object.assign(member(record.id, isSnapshot), { parent }));
  for (const box of sandboxes) {
    member(box.id, false).record = box;
    add(box, false, box.forked_from ? member(box.forked_from, false) : box.snapshot ? member(box.snapshot, true) : null);
  }
  for (const snapshot of snapshots) {
    member(snapshot.id, true).record = snapshot;
    add(snapshot, true, member(snapshot.sandbox_id, false));
  }
  return members;
}

function label({ id, isSnapshot, record }) {
  const name = isSnapshot ? h("span.mono", record?.name ?? id) : sandboxLink(id);
  if (!record) return [name, badge(isSnapshot ? "deleted snapshot" : "not live")];
  const nature = isSnapshot ? [badge("snapshot", "violet"), h("span.muted", bytes(record.size_bytes))] : badge(record.state);
  return [name, nature, chips(record.labels), h("span.muted", when(record.created_at))];
}

function tree(self) {
  const line = [self];
  while (line.at(-1).parent && line.length <= mostAncestors) line.push(line.at(-1).parent);
  let room = mostMembers;
  const branch = (member, depth) => {
    const shown = member.children.filter(
      (child, index) => line.includes(child) || (index < mostChildren && depth < mostDepth && room-- > 0),
    );
    const rest = member.children.length - shown.length;
    const children = [shown.map((child) => branch(child, depth + 1)), rest > 0 && h("li", h("div.muted", `and ${number(rest)} more`))];
    return h(
      "li",
      { "data-key": member.id },
      h("div", { "aria-current": member === self && "true" }, label(member)),
      member.children.length > 0 && h("ul", children),
    );
  };
  return h("div.card.scrolls", h("ul.tree", branch(line.at(-1), 0)));
}

export function forks({ id, signal }) {
  const body = h("div");
  return live(signal, 5, body, async () => {
    const self = relate(...(await Promise.all([list("sandboxes", { signal }), list("snapshots", { signal })]))).get(id);
    const related = self?.parent || self?.children.length > 0;
    update(
      body,
      related ? tree(self) : empty("It has no live forks or snapshots.", "Make some with ", h("code", `sandlot fork ${id}`), "."),
    );
  });
}
