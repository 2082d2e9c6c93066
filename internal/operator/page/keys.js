// The hot keys: what each is offered and sends, who uses it, and what to do next.

import { el, name } from "./dom.js";
import { sparkline } from "./drawings.js";
import { bytes, count, percent } from "./figures.js";
import { card, foldedRows, number, paced, table } from "./sections.js";

// A key overtakes another only with this many times its load, so that rows hold still.
const overtaking = 1.5;
let places = new Map();

export function hotKeys(o, search) {
  const keys = steadied(o.keys);
  const hot = keys.filter((key) => key.hot).length;
  const listed = search ? `, ${count(hot)} found` : hot < o.hot_keys ? `, ${count(hot)} listed` : "";
  const note = `${o.hot_keys > 0 ? count(o.hot_keys) : "none"} hot${listed}`;
  const box = el("input", { id: "search", type: "search", placeholder: "Find a key", "aria-label": "Find a key", autocomplete: "off", spellcheck: false });
  if (keys.length === 0) {
    const why = search ? "No hot key matches. A masked one is found by its whole name." : "A key shows here as soon as it stands out from the rest.";
    return card("keys", "Hot keys", note, box, el("p.empty", {}, why));
  }

  // Keys that are only being counted stay folded away, unless none is hot.
  const headings = ["Key", "Last minute", "Reads/s", "Writes/s", "Sent/s", "Saved", "What heatsink does"];
  return card("keys", "Hot keys", note, box, table("keys", headings, keys.map(keyRow), Math.min(hot || 3, foldedRows)));
}

function idOf(key) {
  return `${key.db} ${key.key}`;
}

function toneOf(key) {
  return !key.hot || key.quiet ? "none" : key.handled ? "good" : "warn";
}

// steadied keeps the last order, but for keys that have changed their state or gained clearly.
function steadied(keys) {
  const rank = (key) => ({ warn: 3, good: 2, none: Number(key.hot) })[toneOf(key)];
  const load = (key) => (toneOf(key) === "warn" ? key.sent_per_second : key.reads_per_second + key.writes_per_second);
  const overtakes = (a, b) => rank(a) > rank(b) || (rank(a) === rank(b) && load(a) > overtaking * load(b));
  const place = (key) => places.get(idOf(key)) ?? places.size;
  const ordered = [];
  for (const key of keys.toSorted((a, b) => place(a) - place(b))) {
    ordered.splice(ordered.findLastIndex((ahead) => !overtakes(key, ahead)) + 1, 0, key);
  }
  places = new Map(ordered.map((key, i) => [idOf(key), i]));
  return ordered;
}

function keyRow(key) {
  const offered = key.reads_per_second + key.writes_per_second;
  return el("tr", { "data-id": idOf(key), "data-tone": toneOf(key) },
    el("th", { scope: "row" }, name(key.key),
      el("small", {}, key.db > 0 && `db ${key.db} · `, name(key.shard), ` · slot ${key.slot} · ${bytes(key.bytes_per_second)}/s`),
      key.hot && callers(key)),
    el("td.graphic", {}, sparkline(key.history)),
    number("Reads/s", count(key.reads_per_second)),
    number("Writes/s", count(key.writes_per_second)),
    number("Sent/s", count(key.sent_per_second ?? offered)),
    number("Saved", percent((key.saved_per_second ?? 0) / Math.max(offered, 1))),
    el("td.treatment", {}, key.hot ? treatment(key) : el("small", {}, "Not hot; only counted")));
}

// callers opens to list the clients. A sidecar that is older than the page names none.
function callers({ commands, clients }) {
  const who = (client) => [client.name, client.library, `user ${client.user}`, client.address].filter(Boolean).join(" · ");
  return commands?.length > 0 &&
    el("details", {},
      el("summary", {}, commands.map((command) => `${command.name} ${percent(command.share)}`).join(", ")),
      clients.map((client) => el("small.client", {}, `${percent(client.share)} from ${who(client)}`)));
}

function treatment(key) {
  if (key.quiet) return el("small", {}, "Quiet for now");
  const width = key.moving_to ? `${key.width} → ${key.moving_to}` : key.width > 1 && key.width;
  const label = (action) => {
    if (action === "paced") return paced(key);
    return width && ["salted", "split"].includes(action) ? `${action} over ${width} parts` : action;
  };
  return [
    !key.handled && el("span.tag", { "data-tone": "warn" }, "not handled"),
    key.actions.map((action) => el("span.tag", { "data-tone": key.handled ? "good" : "none" }, label(action))),
    key.hot_by_bytes && el("span.tag", { "data-tone": "none" }, "hot by bytes"),
    key.purpose && el("small", {}, `Looks like ${key.purpose}.`),
    key.withheld.map(({ action, because }) => el("small", {}, `Not ${action}: ${because}.`)),
    key.next && el("small.next", {}, key.next),
  ];
}
