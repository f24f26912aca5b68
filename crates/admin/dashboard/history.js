// The last few minutes of every rule. The API gives running totals, so rates are worked out here.

/** @import { Outcome, Rule } from "./types.js" */

/**
 * @typedef {Outcome | "in_flight" | "waiting" | "limit"} Measure
 * @typedef {{time: number} & Partial<Record<Measure, number | null>>} Point Outcomes are per second.
 */

export const SPAN_SECONDS = 300;
/** A rate over less time than this is mostly noise. */
const SHORTEST_SECONDS = 1;
/** Figures are averaged over this many points, so that they can be read. */
const SMOOTHED_POINTS = 3;
/** @type {Outcome[]} */
const OUTCOMES = ["passed", "delayed", "rejected", "would_reject"];

/** @type {Map<string, {totals: Rule["totals"], points: Point[]}>} */
let byRule = new Map();
/** @type {Point[]} */
let overall = [];
let lastTime = 0;

/** @param {Rule[]} rules */
export function record(rules) {
  const time = Date.now() / 1000;
  const elapsed = time - lastTime;
  if (Math.abs(elapsed) < SHORTEST_SECONDS) return;
  lastTime = time;

  const earlier = byRule;
  /** @type {Point} */
  const sum = { time };
  byRule = new Map();
  for (const rule of rules) {
    const before = earlier.get(rule.name);
    /** @type {Point} */
    const point = { time, in_flight: rule.in_flight, waiting: rule.waiting, limit: rule.limit };
    // Totals fall at a restart. That leaves a gap, as does a clock that was set back.
    if (before && elapsed > 0 && OUTCOMES.every((outcome) => rule.totals[outcome] >= before.totals[outcome])) {
      for (const outcome of OUTCOMES) {
        const rate = (rule.totals[outcome] - before.totals[outcome]) / elapsed;
        point[outcome] = rate;
        sum[outcome] = (sum[outcome] ?? 0) + rate;
      }
    }
    byRule.set(rule.name, { totals: rule.totals, points: extended(before?.points ?? [], point) });
  }
  overall = extended(overall, sum);
}

/** @param {string} [rule] All rules together, if none is named. */
export function pointsOf(rule) {
  return rule === undefined ? overall : (byRule.get(rule)?.points ?? []);
}

/**
 * Requests a second of late, or null until there are two readings.
 * @param {Point[]} points
 * @param {Outcome[]} outcomes
 */
export function recentRate(points, ...outcomes) {
  const known = points.slice(-SMOOTHED_POINTS).filter((point) => point.passed !== undefined);
  if (!known.length) return null;
  return known.reduce((sum, point) => sum + rateAt(point, outcomes), 0) / known.length;
}

/**
 * @param {Point} point
 * @param {Outcome[]} outcomes
 */
export function rateAt(point, outcomes) {
  return outcomes.reduce((sum, outcome) => sum + (point[outcome] ?? 0), 0);
}

/**
 * @param {Point[]} points
 * @param {Point} point
 */
function extended(points, point) {
  return [...points.filter(({ time }) => time < point.time && time >= point.time - SPAN_SECONDS), point];
}
