// Runs beside the page. At each poll it notes what the last one drew, and what is
// still selected. It selects the first key that it sees, and later the first rule, and
// unfolds the shards.

const notes = [];
let ruleSelected = false;
const record = document.body.appendChild(document.createElement("output"));
const all = (selector) => [...document.querySelectorAll(selector)];

const fetchOverview = window.fetch;
window.fetch = (...args) => {
  if (document.querySelector("#verdict")) {
    if (notes.length === 0) {
      getSelection().selectAllChildren(document.querySelector("#keys tbody code"));
    }
    const rule = document.querySelector("#findings pre code");
    if (rule && !ruleSelected) {
      // As a click does. A range around the text would outlast the text's replacement.
      getSelection().setBaseAndExtent(rule.firstChild, 0, rule.firstChild, rule.firstChild.length);
      ruleSelected = true;
    }
    const copy = document.querySelector("#findings .rule button");
    const link = document.querySelector("#verdict a");
    const folded = all("#shards tbody tr").length;
    all("#shards button").forEach((button) => button.click());
    notes.push({
      verdict: all("#verdict .words").map((words) => words.textContent),
      keys: all("#keys tbody th > code").map((key) => key.textContent),
      tags: all("#keys .tag").map((tag) => tag.textContent),
      findings: all("#findings :is(h3, p, li, pre, .fix small)").map((part) => part.textContent),
      fleet: all("#fleet :is(.title small, p, tbody th > *, .number, .treatment > *)").map((part) => part.textContent),
      diversions: all(".diversion").map((line) => line.textContent),
      shards: [folded, all("#shards tbody tr").length],
      copyReached: copy?.tabIndex === 0,
      linked: link && document.getElementById(link.getAttribute("href").slice(1)).querySelector("h3 code").textContent,
      selected: getSelection().toString(),
      broken: /NaN|undefined|Infinity|null/.test(document.querySelector("main").outerHTML),
    });
    record.textContent = JSON.stringify(notes);
  }
  return fetchOverview(...args);
};
