// What can be done to one key of a rule: forgive it, give it a limit of its own, or ban it.

/** @import { Key, Limit, List, Rule, RuleDetail, Snapshot } from "./types.js" */
import { change } from "./api.js";
import { listsThatCanBan } from "./bans.js";
import { ask, reach } from "./dialog.js";
import { el } from "./dom.js";
import { ttlField } from "./form.js";
import { addEntry, removeEntry } from "./list-actions.js";
import { limitFields } from "./rule-settings.js";
import { hasManyKeys } from "./rule-summary.js";
import { rowButton } from "./widgets.js";

/**
 * @param {Rule} rule
 * @param {Key} key
 * @param {Limit | undefined} own The key's own limit, if it has one.
 * @param {List[]} holders The blacklists that hold it.
 * @param {Snapshot} snapshot
 */
export function keyButtons(rule, key, own, holders, { lists }) {
  const counts = rule.kind !== "breaker";
  return el(
    "div",
    { class: "row" },
    counts && rule.kind !== "concurrency" && rowButton("Forgive", key.key, () => forgive(rule, key)),
    counts && hasManyKeys(rule) && rowButton("Own limit", key.key, () => setOwnLimit(rule, key, own)),
    banButton(rule, key, holders, lists),
  );
}

/**
 * @param {Rule} rule
 * @param {RuleDetail["key_overrides"][number]} key
 */
export function ownLimitButtons(rule, key) {
  return el(
    "div",
    { class: "row" },
    rowButton("Edit", key.key, () => setOwnLimit(rule, key, key.settings)),
    rowButton("Remove", key.key, () => removeOwnLimit(rule, key)),
  );
}

/**
 * How the API is told which key is meant.
 * @param {Rule} rule
 * @param {Key} key
 * @returns {Record<string, string>}
 */
export function naming(rule, { id, key, by }) {
  if (id) return { id };
  return hasManyKeys(rule) ? { [by]: key } : {};
}

/**
 * @param {Rule} rule
 * @param {Key} key
 * @param {List[]} holders
 * @param {List[]} lists
 */
function banButton(rule, key, holders, lists) {
  const others = listsThatCanBan(rule, key, lists).filter(({ name }) => !holders.some((list) => list.name === name));
  const [holder] = holders;
  const ban = () => addEntry(others, { entry: key.key, list: rule.ban, note: `refused by ${rule.name}` });
  const node = others.length
    ? rowButton("Ban", key.key, ban, "bad")
    : holder && rowButton("Unban", key.key, () => removeEntry(holder, key.key));
  // Both are one element, which keeps the keyboard's focus.
  node?.setAttribute("data-key", "ban");
  return node;
}

/**
 * @param {Rule} rule
 * @param {Key} key
 */
function forgive(rule, key) {
  ask({
    title: "Forgive this key?",
    text: [el("code", {}, key.key), ` gets back its whole allowance in “${rule.name}”. A ban on it stays.`],
    action: "Forgive",
    async perform() {
      const answer = await change("DELETE", ["rules", rule.name, "keys"], naming(rule, key));
      return `${key.key} is forgiven.${reach(rule, answer)}`;
    },
  });
}

/**
 * @param {Rule} rule
 * @param {Key} key
 * @param {Limit | undefined} own
 */
function setOwnLimit(rule, key, own) {
  ask({
    title: "Give this key its own limit",
    text: [el("code", {}, key.key), ` gets this in place of the limit of “${rule.name}”. Enter “off” for no limit.`],
    fields: [...limitFields(rule, own ?? rule.settings, true), ttlField("Until it is removed", "")],
    action: "Apply",
    async perform(values) {
      const answer = await change("PUT", ["rules", rule.name, "keys", "override"], { ...naming(rule, key), ...values });
      return `${key.key} has its own limit.${reach(rule, answer)}`;
    },
  });
}

/**
 * @param {Rule} rule
 * @param {Key} key
 */
function removeOwnLimit(rule, key) {
  ask({
    title: "Remove this key’s own limit?",
    text: [el("code", {}, key.key), ` goes back to the limit of “${rule.name}”.`],
    action: "Remove",
    async perform() {
      const answer = await change("DELETE", ["rules", rule.name, "keys", "override"], naming(rule, key));
      return `${key.key} has the rule’s limit again.${reach(rule, answer)}`;
    },
  });
}
