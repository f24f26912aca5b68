// Adding to a list and removing from it. For a blacklist these are called ban and unban.

/** @import { List } from "./types.js" */
import { change } from "./api.js";
import { ask, reach } from "./dialog.js";
import { el } from "./dom.js";
import { field, input, select, ttlField } from "./form.js";

export const WORDS = {
  blacklist: { type: "Blacklist", add: "Ban", remove: "Unban", effect: "will be refused" },
  whitelist: { type: "Whitelist", add: "Add", remove: "Remove", effect: "will pass uncounted" },
};

/**
 * Only chooses what to offer: the API decides what is valid.
 * @param {string} text
 */
export function looksLikeAddress(text) {
  return /^(\d{1,3}(\.\d{1,3}){3}|[\da-f]*:[\da-f]*:[\da-f:.]*)(\/\d{1,3})?$/i.test(text);
}

/**
 * @param {List[]} lists Those to choose from, all of one type.
 * @param {{entry?: string, list?: string | null, note?: string}} [given]
 */
export function addEntry(lists, given = {}) {
  const [first] = lists;
  if (!first) return;
  const { add, effect } = WORDS[first.type];
  const bans = first.type === "blacklist";
  const addresses = first.holds === "addresses";
  const entry = input({ name: "entry", required: true });
  const choices = lists.map(({ name }) => /** @type {[string, string]} */ ([name, name]));
  ask({
    title: given.entry ? `${add} this key?` : `${add} ${addresses ? "an address or range" : "a key"}`,
    text: [
      given.entry ? el("code", {}, given.entry) : "It",
      ` ${effect} wherever ${lists.length > 1 ? "the list" : `“${first.name}”`} applies.`,
    ],
    fields: [
      !given.entry && field("Entry", entry, addresses ? "Such as 203.0.113.7 or 2001:db8::/48." : "The exact text."),
      lists.length > 1 && field("List", select({ name: "list" }, choices, given.list)),
      ttlField("Until it is removed", bans ? "1h" : ""),
      field("Note", input({ name: "note", value: given.note, placeholder: "optional" })),
    ],
    action: add,
    tone: bans ? "bad" : "",
    async perform({ list: name, ...values }) {
      const list = lists.find((each) => each.name === name) ?? first;
      const body = { entry: given.entry, ...values };
      const answer = await change("POST", ["lists", list.name], body);
      return `${body.entry} is now on the list “${list.name}”.${reach(list, answer)}`;
    },
  });
}

/**
 * @param {List} list
 * @param {string} entry
 */
export function removeEntry(list, entry) {
  const { remove } = WORDS[list.type];
  ask({
    title: `${remove} this entry?`,
    text: [el("code", {}, entry), ` will be taken off the list “${list.name}”.`],
    action: remove,
    async perform() {
      const answer = await change("DELETE", ["lists", list.name], { entry });
      const rest = answer.still_listed ? ", but the file or a wider range still covers it" : "";
      return `${entry} is off the list “${list.name}”${rest}.${reach(list, answer)}`;
    },
  });
}
