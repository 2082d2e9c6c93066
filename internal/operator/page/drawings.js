// Drawings. Each is 100 by 100, and stretched to its box.

import { el, svg } from "./dom.js";
import { count } from "./figures.js";

const historySeconds = 60;

export function loadChart({ offered_history: offered, sent_history: sent }) {
  const top = roundUp(Math.max(10, ...offered, ...sent));
  return el("div.chart", { role: "img", "aria-label": "Commands offered and sent each second, over the last minute" },
    el("div.scale", {}, [top, top / 2, 0].map((rate) => el("span", {}, count(rate)))),
    drawing(svg("path.grid", { d: "M0 0H100M0 50H100M0 100H100" }), series("offered", offered, top), series("sent", sent, top)),
    el("div.time", {}, el("span", {}, "a minute ago"), el("span", {}, "now")));
}

export function sparkline(history) {
  return drawing(svg("path.grid", { d: "M0 100H100" }), series("spark", history, Math.max(1, ...history)));
}

export function bar(share) {
  return drawing(svg("rect.track", { width: 100, height: 100 }), svg("rect.fill", { width: 100 * share, height: 100 }));
}

// series draws a history that ends at the right edge, however short it is.
function series(kind, history, top) {
  const x = (i) => (100 - (100 * (history.length - 1 - i)) / (historySeconds - 1)).toFixed(2);
  const line = history.map((rate, i) => `${x(i)},${(100 - (100 * rate) / top).toFixed(2)}`).join(" ");
  return history.length > 0 &&
    svg(`g.${kind}`, {}, svg("polygon", { points: `${x(0)},100 ${line} 100,100` }), svg("polyline", { points: line }));
}

function drawing(...shapes) {
  return svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true }, shapes);
}

// roundUp returns a round number, with a round half, that is at least n.
function roundUp(n) {
  const unit = 10 ** Math.floor(Math.log10(n));
  return unit * [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].find((step) => unit * step >= n);
}
