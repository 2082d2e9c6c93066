// The loop: fetch the overview, draw everything afresh, and patch only the differences
// into the document, so that a selection or the focus survives.

import { nodes, patch } from "./dom.js";
import { findings } from "./findings.js";
import { fleet } from "./fleet.js";
import { hotKeys, saving, shards, status, toggleFold } from "./sections.js";
import { lostNotices, notices, verdict } from "./verdict.js";

const pollMilliseconds = 1000;
const patienceMilliseconds = 3000;

const sections = [saving, hotKeys, fleet, shards, findings];

const state = {
  overview: null, // the latest, kept while the sidecar is away
  seenAt: null,
  problem: "", // why the last poll failed, if it did
};

function render() {
  const { overview, problem } = state;
  const lead = verdict(problem ? lostNotices(state) : notices(overview));
  document.title = `${lead.querySelector(".words").textContent} · heatsink`;
  document.body.classList.toggle("stale", problem !== "");
  patch(document.querySelector("#status"), nodes(status(overview, problem)));
  patch(document.querySelector("main"), nodes([lead, overview && sections.map((section) => section(overview))]));
}

async function fetchOverview() {
  const fail = (why) => () => Promise.reject(new Error(why));
  const response = await fetch("api/v1/overview", { cache: "no-store", signal: AbortSignal.timeout(patienceMilliseconds) })
    .catch(fail("it doesn't answer"));
  if (!response.ok) throw new Error(`the answer was HTTP ${response.status}`);
  const overview = await response.json().catch(() => null);
  if (!overview?.load) throw new Error("the answer wasn't heatsink's");
  return overview;
}

async function poll() {
  try {
    Object.assign(state, { overview: await fetchOverview(), seenAt: new Date(), problem: "" });
  } catch (error) {
    state.problem = error.message;
  }
  setTimeout(poll, pollMilliseconds);
  render();
}

document.addEventListener("click", ({ target }) => {
  const id = target.dataset?.unfolds;
  if (!id) return;
  toggleFold(id);
  render();
});

poll();
