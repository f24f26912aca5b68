// One list: its entries, searched and paged by the API.

/** @import { Entry, List, Page, Snapshot } from "./types.js" */
import { explain, hasStatus, lookUp, read } from "./api.js";
import { el, patch } from "./dom.js";
import { searchBox } from "./form.js";
import { count, ends } from "./format.js";
import { addEntry, looksLikeAddress, removeEntry, WORDS } from "./list-actions.js";
import { describeList, listBadges } from "./lists-page.js";
import { pager, table } from "./table.js";
import { aside, button, card, heading, rowButton, tiles } from "./widgets.js";

/** @typedef {{entries: Entry[], next: string | null, cover: {listed: boolean, expires: string | null} | null}} Found */

const PAGE_ROWS = 50;
const TYPING_PAUSE_MS = 250;
const SOURCES = { api: "API", ban: "Automatic ban", file: "File" };

/**
 * @param {List} list
 * @returns {Page}
 */
export function listPage(list) {
  const top = el("div", { class: "stack" });
  const addition = el("div");
  const results = el("div");
  /** @type {Pick<Snapshot, "now" | "readOnly">} */
  let view = { now: Date.now(), readOnly: true };
  /** @type {string[]} The cursor of each page after the first, up to the one that is shown. */
  let cursors = [];
  let text = "";
  let typing = 0;
  let lastLoad = 0;

  const search = searchBox("Search entries and notes", () => {
    clearTimeout(typing);
    typing = setTimeout(() => {
      text = search.value.trim();
      turnTo([]);
    }, TYPING_PAUSE_MS);
  });

  /** @param {string[]} path */
  function turnTo(path) {
    cursors = path;
    return load();
  }

  /** @returns {Promise<void>} */
  async function load() {
    const thisLoad = ++lastLoad;
    try {
      const found = await find(list, text, cursors.at(-1));
      if (thisLoad === lastLoad) draw(found);
    } catch (error) {
      if (thisLoad !== lastLoad) return;
      // The list's file has changed, so the cursors are void.
      if (hasStatus(error, 409) && cursors.length) return turnTo([]);
      patch(results, el("p", { class: "empty", role: "alert" }, explain(error)));
    }
  }

  /** @param {Found} found */
  function draw({ entries, next, cover }) {
    const covered = cover?.listed && !entries.some(({ entry }) => entry === text);
    patch(
      results,
      covered &&
        el("p", { class: "pager" }, `${text} is on this list, within a range (${ends(cover.expires, view.now)}).`),
      (entries.length > 0 || !covered) && entriesTable(list, entries, view, text ? "No entry matches." : "No entries."),
      pager(
        `Page ${count(cursors.length + 1)}`,
        cursors.length > 0 && (() => turnTo(cursors.slice(0, -1))),
        next !== null && (() => turnTo([...cursors, next])),
      ),
    );
  }

  return {
    node: el("div", { class: "stack" }, top, card("Entries", el("div", { class: "row" }, search, addition), results)),
    update(snapshot) {
      view = snapshot;
      const latest = snapshot.lists.find(({ name }) => name === list.name) ?? list;
      patch(top, heading(list.name, describeList(list), listBadges(latest)), figures(latest));
      patch(
        addition,
        !view.readOnly && button(`${WORDS[list.type].add}…`, () => addEntry([latest]), { class: "primary" }),
      );
      return load();
    },
    close: () => clearTimeout(typing),
  };
}

/**
 * A search by text misses an address that lies in a range, so an address is looked up as well.
 * @param {List} list
 * @param {string} search
 * @param {string | undefined} cursor
 * @returns {Promise<Found>}
 */
async function find(list, search, cursor) {
  const path = ["lists", list.name];
  const isAddress = list.holds === "addresses" && looksLikeAddress(search);
  const paging = { limit: PAGE_ROWS, ...(cursor && { cursor }) };
  const [page, cover] = await Promise.all([
    search ? lookUp([...path, "search"], { search, ...paging }) : read(path, paging),
    isAddress ? lookUp([...path, "lookup"], { entry: search }).catch(() => null) : null,
  ]);
  return { ...page, cover };
}

/** @param {List} list */
function figures(list) {
  return tiles([
    { label: "From API and bans", figure: count(list.entries), note: `of at most ${count(list.max_entries)}` },
    { label: "From the file", figure: count(list.file_entries), note: "changed only there" },
    { label: "Matches", figure: count(list.matches), note: "requests in all" },
  ]);
}

/**
 * @param {List} list
 * @param {Entry[]} rows
 * @param {Pick<Snapshot, "now" | "readOnly">} view
 * @param {string} empty
 */
function entriesTable(list, rows, { now, readOnly }, empty) {
  const removal = (/** @type {Entry} */ { entry }) =>
    el(
      "div",
      { class: "row" },
      rowButton(WORDS[list.type].remove, entry, () => removeEntry(list, entry)),
    );
  return table({
    rows,
    key: ({ source, entry }) => `${source} ${entry}`,
    empty,
    columns: [
      { title: "Entry", class: "note", cell: ({ entry, note }) => [el("code", {}, entry), note && aside(note)] },
      { title: "Source", class: "wide", cell: ({ source }) => SOURCES[source] },
      {
        title: "Lasts",
        class: "number",
        cell: ({ expires }) => el("span", { title: expires ?? false }, ends(expires, now)),
      },
      !readOnly && { title: "Actions", class: "actions", cell: (row) => row.source !== "file" && removal(row) },
    ],
  });
}
