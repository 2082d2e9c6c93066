// The fleet: its size, the overrides that steer it, and the keys that are hot in sum.

import { el, name } from "./dom.js";
import { count, moment } from "./figures.js";
import { card, foldedRows, number, table } from "./sections.js";

export function fleet({ fleet: f }) {
  if (!f) return null;
  const overrides = f.overrides ?? [];
  const keys = f.hot_keys ?? []; // null until the first exchange
  return card("fleet", "Fleet", [name(f.name), ` · ${count(f.sidecars)} ${f.sidecars === 1 ? "sidecar" : "sidecars"}`],
    f.problem && el("p.problem", {}, tag("warn", "exchange failing"), " ", f.problem),
    overrides.length > 0 && table("overrides", ["Override", "Ends", "On this sidecar"], overrides.map(overrideRow), foldedRows),
    keys.length > 0
      ? table("sums", ["Hot in sum", "Commands/s", "On this sidecar"], keys.map(keyRow), foldedRows)
      : el("p.empty", {}, "No key is known to be hot in sum."));
}

function overrideRow({ rule, until, refused }) {
  return el("tr", { "data-id": rule },
    el("th", { scope: "row" }, name(rule)),
    number("Ends", moment(until)),
    outcome("in force", "refused", refused));
}

function keyRow({ key, db, commands_per_second: rate, withheld }) {
  return el("tr", { "data-id": `${db} ${key}` },
    el("th", { scope: "row" }, name(key), db > 0 && el("small", {}, `db ${db}`)),
    number("Commands/s", count(rate)),
    outcome("relieved", "withheld", withheld));
}

function outcome(done, undone, reason) {
  return el("td.treatment", {}, reason ? [tag("warn", undone), el("small", {}, reason)] : tag("good", done));
}

function tag(tone, text) {
  return el("span.tag", { "data-tone": tone }, text);
}
