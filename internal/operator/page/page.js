// The loop: fetch the overview, draw everything afresh, and patch only the differences
// into the document, so that a selection or the focus survives.

import { nodes, patch } from "./dom.js";
import { copyRule, findings } from "./findings.js";
import { fleet } from "./fleet.js";
import { incidents } from "./incidents.js";
import { hotKeys } from "./keys.js";
import { saving, shards, status, toggleFold } from "./sections.js";
import { lostNotices, notices, verdict } from "./verdict.js";

const pollMilliseconds = 1000;
const patienceMilliseconds = 3000;
const mostFound = 200;

const sections = [saving, hotKeys, fleet, shards, findings, incidents];

const state = {
  overview: null, // the latest, kept while the sidecar is away
  seenAt: null,
  problem: "", // why the last poll failed, if it did
  search: "",
  paused: false,
};

function render() {
  const { overview, problem } = state;
  const lead = verdict(problem ? lostNotices(state) : notices(overview), overview?.findings);
  document.title = `${lead.querySelector(".words").textContent} · heatsink`;
  document.body.classList.toggle("stale", problem !== "");
  document.body.classList.toggle("paused", state.paused);
  patch(document.querySelector("#status"), nodes(status(state)));
  patch(document.querySelector("main"), nodes([lead, overview && sections.map((section) => section(overview, state.search))]));
}

async function fetchOverview(search) {
  const fail = (why) => () => Promise.reject(new Error(why));
  const query = search ? `?${new URLSearchParams({ match: search, limit: mostFound })}` : "";
  const response = await fetch(`api/v1/overview${query}`, { cache: "no-store", signal: AbortSignal.timeout(patienceMilliseconds) })
    .catch(fail("it doesn't answer"));
  if (!response.ok) throw new Error(`the answer was HTTP ${response.status}`);
  const overview = await response.json().catch(() => null);
  if (!overview?.load) throw new Error("the answer wasn't heatsink's");
  return overview;
}

// refresh drops an answer that comes after the reader has paused, or typed on.
async function refresh() {
  const { search } = state;
  const news = await fetchOverview(search).then(
    (overview) => ({ overview, seenAt: new Date(), problem: "" }),
    (error) => ({ problem: error.message }));
  if (state.paused || state.search !== search) return;
  Object.assign(state, news);
  render();
}

async function poll() {
  try {
    if (!state.paused) await refresh();
  } finally {
    setTimeout(poll, pollMilliseconds);
  }
}

const actions = {
  unfold: (button) => toggleFold(button.dataset.table),
  copy: copyRule,
  pause: () => (state.paused = !state.paused),
};

document.addEventListener("click", ({ target }) => {
  const action = actions[target.dataset?.action];
  if (!action) return;
  action(target);
  render();
});

document.addEventListener("input", ({ target }) => {
  state.search = target.value.trim();
  state.paused = false;
  refresh();
});

poll();
