// Numbers, times and settings as people read them.

/** @import { Kind, Limit } from "./types.js" */

const WHOLE = new Intl.NumberFormat("en");
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const TENTHS = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });

/** @type {Record<Kind, string>} */
export const KINDS = {
  token_bucket: "Token bucket",
  leaky_bucket: "Leaky bucket",
  fixed_window: "Fixed window",
  sliding_window: "Sliding window",
  concurrency: "Concurrency",
  bandwidth: "Bandwidth",
  breaker: "Breaker",
};

/** @param {number} value */
export function count(value) {
  return WHOLE.format(value);
}

/**
 * @param {number} value
 * @param {string} one
 * @param {string} many
 */
export function counted(value, one, many = `${one}s`) {
  return `${count(value)} ${value === 1 ? one : many}`;
}

/** @param {number | null | undefined} value */
export function short(value) {
  if (value === null || value === undefined) return "–";
  return (value < 100 ? TENTHS : SHORT).format(value);
}

/** @param {number | null} value */
export function perSecond(value) {
  return value === null ? "–" : `${short(value)}/s`;
}

/** @param {number} value */
export function bytes(value) {
  const power = Math.min(3, Math.floor(Math.log2(value || 1) / 10));
  return `${TENTHS.format(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

/**
 * Exactly, in nginx's notation.
 * @param {number} value
 */
export function size(value) {
  const power = [3, 2, 1].find((each) => value >= 1024 ** each && value % 1024 ** each === 0) ?? 0;
  return `${value / 1024 ** power}${["", "k", "m", "g"][power]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 90) return `${Math.max(0, Math.ceil(seconds))} s`;
  if (seconds < 90 * 60) return `${Math.round(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.round(seconds / 3600)} h`;
  return `${count(Math.round(seconds / 86400))} days`;
}

/**
 * @param {string | null} expires
 * @param {number} now
 */
export function ends(expires, now) {
  return expires ? `ends in ${duration((Date.parse(expires) - now) / 1000)}` : "no end";
}

/**
 * One setting of a limit, with its unit. A bandwidth's rate is a bare size, such as 100k.
 * @param {Limit} limit
 * @param {keyof Limit} name
 */
export function setting(limit, name) {
  const value = limit[name] ?? "default";
  const inBytes = limit.rate !== undefined && !limit.rate.includes("/");
  if (typeof value === "number") return inBytes ? bytes(value) : count(value);
  return inBytes && name === "rate" ? `${value} bytes/s` : value;
}

/** @param {Limit} values */
export function limit(values) {
  const { rate, burst, max } = values;
  if (rate === "off" || max === "off") return "no limit";
  const parts = [
    rate && setting(values, "rate"),
    burst && `burst ${setting(values, "burst")}`,
    max !== undefined && `${setting(values, "max")} at once`,
  ];
  return parts.filter(Boolean).join(", ");
}
