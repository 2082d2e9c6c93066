// The findings: what is wrong, what is to blame, and what to do.

import { el, name } from "./dom.js";
import { count, percent, place } from "./figures.js";
import { card } from "./sections.js";

const tones = { critical: "bad", warning: "warn" };

export function findings(o) {
  const all = o.findings ?? [];
  if (all.length === 0) return card("findings", "Findings", "none in the last 30 seconds", el("p.empty", {}, "When load is uneven, its cause and a fix show here."));
  return card("findings", "Findings", `${count(all.length)} in the last 30 seconds`, all.map(finding));
}

function finding({ severity, code, subject, summary, blame, fix }) {
  return el("article", { "data-id": `${code} ${subject}` },
    el("h3", {}, el("span.tag", { "data-tone": tones[severity] ?? "none" }, severity), " ", el("span.kind", {}, code), " ", name(subject)),
    el("div.cause", {}, el("p", {}, summary), blame && el("ul", { "aria-label": "To blame" }, blame.map(culprit))),
    el("div.fix", {}, el("p", {}, fix.advice), fix.rule && rule(fix)));
}

function culprit(c) {
  return el("li", { "data-id": c.name },
    el("span", {}, percent(c.share)), " ",
    el("span", {}, name(c.name), c.place && el("small", {}, ` at ${place(c.place)}`)));
}

// The figures stay outside the block, so that they can change while it is selected.
function rule(fix) {
  return [
    el("pre", {}, el("code", {}, fix.rule)),
    fix.saves_per_second > 0 && el("small", {}, `Saves the shard about ${count(fix.saves_per_second)} commands a second.`),
    fix.price && el("small", {}, `Price: ${fix.price}`),
  ];
}
