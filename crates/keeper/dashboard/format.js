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

/** @param {Limit} limit */
export function limit({ rate, burst, max }) {
  if (rate === "off" || max === "off") return "no limit";
  return [rate, burst && `burst ${count(burst)}`, max !== undefined && `${max} at once`].filter(Boolean).join(", ");
}
