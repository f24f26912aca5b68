// The keys that a rule refuses most, and those with a limit of their own.

/** @import { Key, RuleDetail, Snapshot } from "./types.js" */
import { el, patch } from "./dom.js";
import { count, ends, limit } from "./format.js";
import { keyButtons, ownLimitButtons } from "./key-actions.js";
import { Pages, steadied, table } from "./table.js";
import { aside, badge, card, meter, muted } from "./widgets.js";

const PAGE_ROWS = 20;

const idOf = (/** @type {{id: string}} */ key) => key.id;

export function keyTables() {
  const refused = el("div");
  const own = el("div");
  let drawOwn = () => {};
  const pages = new Pages(PAGE_ROWS, () => drawOwn());
  return {
    node: el("div", { class: "stack" }, refused, own),
    /**
     * @param {RuleDetail} rule
     * @param {Snapshot} snapshot
     */
    show(rule, snapshot) {
      patch(refused, refusedCard(rule, steadied(refused, rule.refused_most, idOf), snapshot));
      drawOwn = () => patch(own, rule.key_overrides.length > 0 && ownLimitsCard(rule, pages, snapshot));
      drawOwn();
    },
  };
}

/** @param {Key} key */
function keyText({ key, masked }) {
  return el("div", { class: "row" }, el("code", {}, key), masked && badge("Masked"));
}

/**
 * @param {RuleDetail} rule
 * @param {RuleDetail["refused_most"]} rows
 * @param {Snapshot} snapshot
 */
function refusedCard(rule, rows, snapshot) {
  const all = rows.reduce((sum, { refused }) => sum + refused, 0) || 1;
  const ownLimits = new Map(rule.key_overrides.map(({ id, settings }) => [id, settings]));
  const ranking = table({
    rows,
    key: idOf,
    empty: "Nobody has been refused.",
    columns: [
      { title: "Key", cell: keyText },
      {
        title: "Share",
        class: "wide",
        cell: (key) => meter(key.refused / all, rule.settings.dry_run ? "info" : "bad"),
      },
      { title: "Refusals", class: "number", cell: (key) => count(key.refused) },
      !snapshot.readOnly && {
        title: "Actions",
        class: "actions",
        cell: (key) => keyButtons(rule, key, ownLimits.get(key.id), snapshot),
      },
    ],
  });
  return card(
    "Refused most",
    muted(`${rule.settings.dry_run ? "dry run, " : ""}last 10 minutes, on this node`),
    ranking,
  );
}

/**
 * @param {RuleDetail} rule
 * @param {Pages} pages
 * @param {Snapshot} snapshot
 */
function ownLimitsCard(rule, pages, { now, readOnly }) {
  const { rows, controls } = pages.of(rule.key_overrides);
  const keys = table({
    rows,
    key: idOf,
    empty: "",
    columns: [
      { title: "Key", cell: keyText },
      { title: "Limit", class: "number", cell: (key) => [limit(key.settings), aside(ends(key.expires, now))] },
      !readOnly && { title: "Actions", class: "actions", cell: (key) => ownLimitButtons(rule, key) },
    ],
  });
  return card("Keys with their own limit", null, keys, controls);
}
