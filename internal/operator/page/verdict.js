// The verdict. heatsink top says the same sentences, and a test compares them.

import { el, name } from "./dom.js";
import { count } from "./figures.js";

const marks = { good: "✓", info: "i", warn: "!", bad: "✕" };

export function verdict(notices) {
  const line = ({ tone, words }, i) =>
    el(i === 0 ? "p.headline" : "p.notice", { "data-tone": tone },
      el("span.mark", { "aria-hidden": true }, marks[tone]), el("span.words", {}, words));
  return el("section", { id: "verdict", "aria-label": "Verdict", "data-tone": notices[0].tone }, notices.map(line));
}

// notices returns what there is to say, the most pressing first.
export function notices(o) {
  const down = o.shards.filter((shard) => !shard.reachable);
  const hot = o.keys.filter((key) => key.hot);
  const unhandled = hot.find((key) => !key.handled);
  return [
    down.length === 1 && notice("bad", "Shard ", name(down[0].shard), " is unreachable."),
    down.length > 1 && notice("bad", `${count(down.length)} shards are unreachable, among them `, name(down[0].shard), "."),
    o.journal === "failing" && notice("bad", "The journal can't be written; see the sidecar's log."),
    o.draining && notice("warn", "The sidecar is draining, and will stop."),
    hot.length > 0 ? keyNotice(hot[0]) : calmNotice(o),
    unhandled && unhandled !== hot[0] && keyNotice(unhandled),
    o.lost_increments > 0 && notice("bad", `Increments worth ${count(o.lost_increments)} have been lost since the start.`),
    o.fleet?.problem && notice("warn", "The exchange with the fleet is failing, so this sidecar carries on alone."),
    o.mode === "observe" && notice("info", "The mode is observe, so heatsink only reports what it would do."),
  ].filter(Boolean);
}

function notice(tone, ...words) {
  return { tone, words };
}

function calmNotice({ load, fleet }) {
  const key = fleet?.hot_keys?.[0];
  if (key) return notice("info", "No key is hot in this sidecar, but ", name(key.key), ` is hot in sum at ${count(key.commands_per_second)} a second.`);
  return notice("good", load.offered_per_second > 0 ? "No key is hot." : "No key is hot, and no commands are arriving.");
}

function keyNotice(key) {
  const rate = count(key.reads_per_second + key.writes_per_second);
  const subject = [name(key.key), " on ", name(key.shard), ` is hot at ${rate} a second, and `];
  if (key.handled) return notice("good", subject, `is ${new Intl.ListFormat("en-GB").format(key.actions)}.`);

  // The reason that matters is the one about most of the key's traffic.
  const mostlyRead = key.reads_per_second >= key.writes_per_second;
  const reason = key.withheld.find(({ action }) => ["cached", "shared"].includes(action) === mostlyRead) ?? key.withheld[0];
  return notice("warn", subject, reason ? `isn't handled because ${reason.because}.` : "isn't handled yet.");
}

export function lostNotices({ problem, seenAt }) {
  const since = seenAt ? ` The figures below are from ${seenAt.toLocaleString()}.` : "";
  return [notice("bad", `Can't reach the sidecar: ${problem}.`), notice("info", `Trying again every second.${since}`)];
}
