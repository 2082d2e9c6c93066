// Numbers, written as heatsink top writes them.

export function count(n) {
  return n.toLocaleString("en", { maximumFractionDigits: n < 1 ? 1 : 0 });
}

export function percent(share) {
  return `${Math.round(100 * Math.min(share, 1))}%`;
}

export function bytes(n) {
  if (n < 1e3) return `${Math.round(n)} B`;
  return n < 1e6 ? `${Math.round(n / 1e3)} kB` : `${(n / 1e6).toFixed(1)} MB`;
}

export function duration(seconds) {
  if (seconds === null) return "–";
  return seconds < 1 ? `${(1e3 * seconds).toFixed(seconds < 0.01 ? 2 : 0)} ms` : `${seconds.toFixed(1)} s`;
}

export function moment(time) {
  return `${new Date(time).toISOString().slice(0, 19).replace("T", " ")} UTC`;
}

// place is in the form that a map's search box takes.
export function place({ latitude, longitude }) {
  return `${latitude.toFixed(3)}, ${longitude.toFixed(3)}`;
}
