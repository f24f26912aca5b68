// Which blacklists can ban a key of a rule, and which of them do.

/** @import { Key, List, Rule, Snapshot } from "./types.js" */
import { lookUp } from "./api.js";
import { hasManyKeys, isByAddress } from "./rule-summary.js";

/** @typedef {(key: Key) => List[]} Bans Gives the blacklists that hold a key. */

/** A list's count of entries does not show every change, such as a ban that has ended. */
const FRESH_MS = 10_000;

/**
 * A ban needs the key's text, which a masked key does not give away. A text that only spells an
 * address is the client's own choice, and that address may be a bystander's.
 * @param {Rule} rule
 * @param {Key} key
 * @param {List[]} lists
 */
export function listsThatCanBan(rule, { masked, by }, lists) {
  if (masked || !hasManyKeys(rule)) return [];
  const holds = by === "client" || isByAddress(rule) ? "addresses" : "texts";
  return lists.filter((list) => list.type === "blacklist" && list.holds === holds);
}

/** Makes a function that looks keys up, and asks again only when the answer may have changed. */
export function banFinder() {
  let lastQuestion = "";
  /** @type {Map<string, List[]>} */
  let found = new Map();
  /**
   * @param {Rule} rule
   * @param {Key[]} keys
   * @param {Snapshot} snapshot
   * @returns {Promise<Bans>}
   */
  return async (rule, keys, { lists, now }) => {
    const filled = lists.filter((list) => list.entries + list.file_entries > 0);
    const sizes = filled.map((list) => [list.name, list.entries, list.file_entries]);
    const question = JSON.stringify([keys.map(nameOf).sort(), sizes, Math.floor(now / FRESH_MS)]);
    if (question !== lastQuestion) {
      found = new Map(await Promise.all(keys.map((key) => findHolders(rule, key, filled))));
      lastQuestion = question;
    }
    return (key) => found.get(nameOf(key)) ?? [];
  };
}

/** @param {Key} key */
function nameOf({ by, key }) {
  return `${by} ${key}`;
}

/**
 * One list at a time, so that a page never has more calls under way than it has rows.
 * @param {Rule} rule
 * @param {Key} key
 * @param {List[]} lists
 * @returns {Promise<[string, List[]]>}
 */
async function findHolders(rule, key, lists) {
  const holders = [];
  for (const list of listsThatCanBan(rule, key, lists)) {
    // Some keys can be no entry, such as the client "unix:".
    const answer = await lookUp(["lists", list.name, "lookup"], { entry: key.key }).catch(() => null);
    if (answer?.listed) holders.push(list);
  }
  return [nameOf(key), holders];
}
