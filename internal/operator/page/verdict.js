// Draws the verdict. The sidecar writes its sentences: see Verdict in internal/report.

import { el, name } from "./dom.js";
import { anchor } from "./findings.js";

const marks = { good: "✓", info: "i", warn: "!", bad: "✕" };

export function verdict(notices, findings) {
  const words = (span) => (span.name ? name(span.text) : span.text);
  const line = ({ tone, spans, finding }, i) =>
    el(i === 0 ? "p.headline" : "p.notice", { "data-tone": tone },
      el("span.mark", { "aria-hidden": true }, marks[tone]),
      el("span", {}, el("span.words", {}, spans.map(words)), finding >= 0 && [" ", el("a", { href: `#${anchor(findings[finding])}` }, "See the fix")]));
  return el("section", { id: "verdict", "aria-label": "Verdict", "data-tone": notices[0].tone }, notices.map(line));
}

// A page that stays open during a rollback may be answered by a sidecar that sends no verdict.
export function notices(overview) {
  return overview.verdict ?? [notice("info", "The sidecar is older than this page. Reload to see its verdict.")];
}

export function lostNotices({ problem, seenAt }) {
  const since = seenAt ? ` The figures below are from ${seenAt.toLocaleString()}.` : "";
  return [notice("bad", `Can't reach the sidecar: ${problem}.`), notice("info", `Trying again every second.${since}`)];
}

function notice(tone, text) {
  return { tone, spans: [{ text }] };
}
