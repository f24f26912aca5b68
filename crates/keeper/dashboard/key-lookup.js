// How much of a rule's allowance one key has left.

/** @import { Key, Rule, Snapshot, Standing } from "./types.js" */
import { explain, read } from "./api.js";
import { el, patch } from "./dom.js";
import { refresh } from "./feed.js";
import { input } from "./form.js";
import { bytes, count, duration, limit } from "./format.js";
import { keyButtons, naming } from "./key-actions.js";
import { hasManyKeys } from "./rule-summary.js";
import { card, facts } from "./widgets.js";

/** @param {Rule} first The rule as it is when the page opens. */
export function keyLookup(first) {
  const many = hasManyKeys(first);
  /** @type {Key | null} */
  let key = many ? null : { key: first.key, masked: false };
  const result = el("div", { class: "stack" });
  const label = first.key === "$throttle_client" ? "Client address" : "Key";
  const text = input({ class: "grow", "aria-label": label, placeholder: label, required: true });
  const search = el("form", { class: "row" }, text, el("button", {}, "Look up"));
  search.onsubmit = (event) => {
    event.preventDefault();
    key = { key: text.value.trim(), masked: false };
    refresh();
  };

  return {
    node: card(many ? "Look up a key" : "Allowance", null, el("div", { class: "inset stack" }, many && search, result)),
    /**
     * @param {Rule} rule
     * @param {Snapshot} snapshot
     */
    async show(rule, snapshot) {
      const asked = key;
      if (!asked) return;
      try {
        /** @type {Standing} */
        const standing = await read(["rules", rule.name, "keys"], naming(rule, asked));
        const buttons = !snapshot.readOnly && keyButtons(rule, asked, standing.override?.settings, snapshot);
        patch(result, describe(rule, asked, standing), buttons);
      } catch (error) {
        patch(result, el("p", { class: "problem", role: "alert" }, explain(error)));
      }
    },
  };
}

/**
 * @param {Rule} rule
 * @param {Key} key
 * @param {Standing} standing
 */
function describe(rule, { key }, { limit: most, remaining, reset, override }) {
  const amount = rule.kind === "bandwidth" ? bytes : count;
  return facts({
    Key: hasManyKeys(rule) && el("code", {}, key),
    Left: most === null || remaining === null ? "no limit" : `${amount(remaining)} of ${amount(most)}`,
    "All back in": reset ? duration(reset) : null,
    "Own limit": override && limit(override.settings),
    "Tier assumed": rule.tiered && !override && "the default",
  });
}
