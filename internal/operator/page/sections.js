// The sections. Each is a function from the overview to fresh elements.

import { el, name } from "./dom.js";
import { bar, loadChart } from "./drawings.js";
import { count, duration, percent } from "./figures.js";

export const foldedRows = 8;
const unfoldedTables = new Set();

export function status({ overview: o, problem, paused }) {
  return [
    el("li.pulse", {}, paused ? "paused" : problem ? "disconnected" : "live"),
    o && [
      `${o.mode} mode`,
      `${count(o.clients)} ${o.clients === 1 ? "client" : "clients"}`,
      o.pending_increments > 0 && `${count(o.pending_increments)} increments pending`,
      o.journal !== "off" && `journal ${o.journal}`,
      o.version,
    ].filter(Boolean).map((fact) => el("li", {}, fact)),
    o && el("li", { id: "pause" }, el("button", { "data-action": "pause" }, paused ? "Resume" : "Pause")),
  ];
}

export function saving({ load, replicas }) {
  const figure = (kind, label, rate) => el(`div.${kind}`, {}, el("dt", {}, label), el("dd", {}, count(rate), el("small", {}, " /s")));
  const share = load.offered_per_second > 0 ? percent(load.saved_per_second / load.offered_per_second) : "–";
  return card("saving", "Saving", `${count(load.saved_total)} commands since the start`,
    el("div.split", {},
      el("dl", {},
        el("div.saved", {}, el("dt", {}, "Commands saved"), el("dd", {}, share)),
        figure("offered", "Offered by clients", load.offered_per_second),
        figure("sent", "Sent to Redis", load.sent_per_second)),
      loadChart(load)),
    load.would_save_per_second > 0 &&
      el("p.diversion", { "data-id": "forecast" }, "Active mode would save: ", el("b", {}, count(load.would_save_per_second)), " /s"),
    diversions(load.routes ?? {}, replicas));
}

// diversions are the commands that were kept from a primary without being saved.
function diversions({ replica = 0, limited = 0 }, { known, usable, fallbacks } = {}) {
  const line = (label, rate, note) => el("p.diversion", { "data-id": label }, `${label}: `, el("b", {}, count(rate)), " /s ", el("small", {}, note));
  return [
    (replica > 0 || known > 0) &&
      line("Replica reads", replica, `${count(usable)} of ${count(known)} usable; ${count(fallbacks)} fell back since the start`),
    limited > 0 && line("Limited", limited, "refused, being past a rule's limit"),
  ];
}

export function paced({ pacing_seconds }) {
  return `paced, up to ${duration(pacing_seconds)}`;
}

export function shards(o) {
  // Trouble comes first. Shares are compared in whole percents, so that equals keep their places.
  const rank = (shard) => (shard.reachable ? 0 : 1000) + (shard.errors_per_second > 0 ? 200 : 0) + Math.round(100 * shard.share);
  const rows = o.shards.toSorted((a, b) => rank(b) - rank(a)).map(shardRow);
  const headings = ["Shard", "Share of commands", "Commands/s", "p50", "p99", "Errors/s"];
  return card("shards", "Shards", "latency over the last ten seconds", table("shards", headings, rows, foldedRows));
}

function shardRow(shard) {
  return el("tr", { "data-id": shard.shard },
    el("th", { scope: "row" }, name(shard.shard),
      !shard.reachable && el("span.tag", { "data-tone": "bad" }, "unreachable"),
      shard.pacing_seconds > 0 && el("small", {}, `hot keys ${paced(shard)}`)),
    el("td.graphic", {}, el("div.share", {}, bar(shard.share), el("span", {}, percent(shard.share)))),
    number("Commands/s", count(shard.commands_per_second)),
    number("p50", duration(shard.p50_seconds)),
    number("p99", duration(shard.p99_seconds)),
    number("Errors/s", shard.errors_per_second > 0 ? el("span.tag", { "data-tone": "bad" }, count(shard.errors_per_second)) : "0"));
}

// Parts of sections.

export function card(id, title, note, ...body) {
  return el("section.card", { id }, el("div.title", {}, el("h2", {}, title), el("small", {}, note)), body);
}

// table shows its first few rows, and a button for the rest.
export function table(id, headings, rows, few) {
  const unfolded = unfoldedTables.has(id);
  return [
    el("table", {},
      el("thead", {}, el("tr", {}, headings.map((heading) => el("th", { scope: "col" }, heading)))),
      el("tbody", {}, unfolded ? rows : rows.slice(0, few))),
    rows.length > few &&
      el("button", { "data-action": "unfold", "data-table": id, "aria-expanded": unfolded }, unfolded ? "Show fewer" : `Show ${rows.length - few} more`),
  ];
}

export function toggleFold(id) {
  if (!unfoldedTables.delete(id)) unfoldedTables.add(id);
}

export function number(label, content) {
  return el("td.number", { "data-label": label }, content);
}
