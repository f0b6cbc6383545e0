// Numbers, times and addresses, as the page writes them.

export const count = (value) => value.toLocaleString("en");
export const counted = (value, thing) => `${count(value)} ${thing}${value === 1 ? "" : "s"}`;
export const percent = (value) => `${evenTie(value * 100, 1).toFixed(1)}%`.replace("-", "−");
export const signed = (value, as = number) => (value > 0 ? "+" : "") + as(value);
export const interval = (ends, as = number) => (ends ? `${as(ends[0])} to ${as(ends[1])}` : "too few for an interval");
export const toneOf = (value) => (value > 0 ? "good" : value < 0 ? "bad" : "dim");
export const json = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

/** An exact half goes to the even digit, as it does at the terminal. `toFixed` would go up. */
function evenTie(value, decimals) {
  const digits = Math.abs(value) < 1e15 && decimals < 60 ? value.toFixed(decimals + 40) : "";
  return /[02468]\.?50{39}$/.test(digits) ? Number(digits.slice(0, -40)) : value;
}
const rounded = (value, decimals) => Number(evenTie(value, decimals).toFixed(decimals));
const significant = (value) => rounded(value, 2 - Math.floor(Math.log10(Math.abs(value))));

export function number(value) {
  if (value == null) return "–";
  // Rewards that cancel leave a speck, such as 1e-17.
  if (Math.abs(value) < 1e-14) return "0.00";
  const size = Math.abs(value);
  const text = size >= 0.09995 && size < 1e12
    ? rounded(value, 2).toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 })
    : size < 1e-4 || size > 1 ? value.toExponential(2) : String(significant(value));
  return text.replace(/^-/, "−");
}

export function brief(value, digits = 4) {
  const size = Math.abs(value);
  const notation = size >= 1e15 || (size && size < 1e-3) ? "scientific" : size < 1e4 ? "standard" : "compact";
  return value.toLocaleString("en", { notation, maximumSignificantDigits: digits }).replace("E", "e").replace(/^-/, "−");
}

export const dollars = (cost) => cost == null ? "unknown"
  : `$${(cost >= 1 || cost < 1e-30 ? rounded(cost, 2) : significant(cost)).toLocaleString("en", cost >= 1 || !cost ? { minimumFractionDigits: 2, maximumFractionDigits: 2 } : { minimumSignificantDigits: 3, maximumSignificantDigits: 3 })}`;

export const when = (stamp) =>
  new Date(stamp).toLocaleString("en", { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hour12: false });

/** A path with a query. Empty values are left out. */
export function address(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "" && value !== false);
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}
