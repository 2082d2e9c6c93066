// The last day's surges.

import { el, name } from "./dom.js";
import { count, moment, percent } from "./figures.js";
import { card, number, table } from "./sections.js";

const foldedSurges = 4;

export function incidents(o) {
  const all = o.incidents ?? [];
  const headings = ["Key", "Began", "Ended", "Peak/s", "Saved", "What heatsink did"];
  return all.length > 0 && card("incidents", "Surges", "the largest of the last day", table("incidents", headings, all.map(row), foldedSurges));
}

function row({ key, db, start, end, peak_per_second: peak, commands, saved, actions, handled }) {
  return el("tr", { "data-id": `${db} ${key} ${start}` },
    el("th", { scope: "row" }, name(key), db > 0 && el("small", {}, `db ${db}`)),
    number("Began", moment(start)),
    number("Ended", end ? moment(end) : "going on"),
    number("Peak/s", count(peak)),
    number("Saved", percent(saved / Math.max(commands, 1))),
    el("td.treatment", {},
      !handled && el("span.tag", { "data-tone": "warn" }, "not handled"),
      actions.map((action) => el("span.tag", { "data-tone": handled ? "good" : "none" }, action))));
}
