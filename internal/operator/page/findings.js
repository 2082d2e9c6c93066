// The findings: what is wrong, what is to blame, and what to do.

import { el, name } from "./dom.js";
import { count, percent, place } from "./figures.js";
import { card } from "./sections.js";

const tones = { critical: "bad", warning: "warn" };
let copied = ""; // the rule that was last put on the clipboard

export function findings(o) {
  const all = o.findings ?? [];
  if (all.length === 0) return card("findings", "Findings", "none in the last 30 seconds", el("p.empty", {}, "When load is uneven, its cause and a fix show here."));
  return card("findings", "Findings", `${count(all.length)} in the last 30 seconds`, all.map(finding));
}

// anchor is a finding's id in the document. It stays the same as others come and go.
export function anchor({ code, subject, db = 0 }) {
  return `${code}-${db}-${encodeURIComponent(subject)}`;
}

function finding(f) {
  const { severity, code, subject, db, summary, blame, fix } = f;
  return el("article", { id: anchor(f) },
    el("h3", {}, el("span.tag", { "data-tone": tones[severity] ?? "none" }, severity), " ", el("span.kind", {}, code), " ", name(subject), inDB(db)),
    el("div.cause", {}, el("p", {}, summary), blame && el("ul", { "aria-label": "To blame" }, blame.map(culprit))),
    el("div.fix", {}, remedy(fix), fix.otherwise && el("div.otherwise", {}, remedy(fix.otherwise))));
}

function inDB(db) {
  return db > 0 && ` (db ${db})`;
}

function culprit(c) {
  return el("li", { "data-id": `${c.db ?? 0} ${c.name}` },
    el("span", {}, percent(c.share)), " ",
    el("span", {}, name(c.name), inDB(c.db), c.place && el("small", {}, ` at ${place(c.place)}`)));
}

// The figures stay outside the rule's block, so that they can change while it is selected.
function remedy(fix) {
  return [
    el("p", {}, fix.advice),
    fix.command && toCopy(fix.command),
    fix.rule && toCopy(fix.rule),
    fix.saves_per_second > 0 && el("small", {}, `Saves the shard about ${count(fix.saves_per_second)} commands a second.`),
    fix.price && el("small", {}, `Price: ${fix.price}`),
  ];
}

function toCopy(text) {
  return el("div.rule", {},
    el("pre", {}, el("code", {}, text)),
    el("button", { "data-action": "copy", "aria-live": "polite" }, text === copied ? "Copied" : "Copy"));
}

// The clipboard's own API is missing from a page that is served over plain HTTP, as this one mostly is.
export function copyRule(button) {
  const rule = button.parentNode.querySelector("code");
  getSelection().selectAllChildren(rule);
  copied = document.execCommand("copy") ? rule.textContent : "";
}
