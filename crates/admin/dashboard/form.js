// Labelled fields, and forms that show the API's objection in place.

/** @import { Attributes, Children } from "./dom.js" */
import { explain } from "./api.js";
import { el } from "./dom.js";

/** @typedef {Record<string, string>} Values Trimmed, and without the fields that were left empty. */

let lastId = 0;

/**
 * @param {string} label
 * @param {HTMLInputElement | HTMLSelectElement} control
 * @param {string} [hint]
 */
export function field(label, control, hint) {
  control.id = `field-${++lastId}`;
  const hintId = `${control.id}-hint`;
  if (hint) control.setAttribute("aria-describedby", hintId);
  const parts = [el("label", { for: control.id }, label), control, hint && el("small", { id: hintId }, hint)];
  return el("div", { class: "field" }, parts);
}

/** @param {Attributes} attributes */
export function input(attributes) {
  return el("input", { autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });
}

/**
 * @param {string} label
 * @param {() => unknown} oninput
 */
export function searchBox(label, oninput) {
  return input({ type: "search", class: "search", placeholder: label, "aria-label": label, oninput });
}

/**
 * @param {Attributes} attributes
 * @param {[value: string, text: string][]} choices
 * @param {string | null} [chosen]
 */
export function select(attributes, choices, chosen) {
  const options = choices.map(([value, text]) => el("option", { value, selected: value === chosen }, text));
  return el("select", attributes, options);
}

/**
 * @param {string} endless What to call having no ttl.
 * @param {string} chosen
 */
export function ttlField(endless, chosen) {
  const spans = { "10m": "10 minutes", "1h": "1 hour", "6h": "6 hours", "1d": "1 day", "7d": "7 days", "": endless };
  return field("Lasts", select({ name: "ttl" }, Object.entries(spans), chosen));
}

/**
 * @param {Children} fields
 * @param {Node} buttons
 * @param {(values: Values) => Promise<void>} submit What it throws is shown above the buttons.
 */
export function form(fields, buttons, submit) {
  const problem = el("p", { class: "problem", role: "alert" });
  const node = el("form", { class: "stack" }, ...fields, problem, buttons);
  node.onsubmit = async (event) => {
    event.preventDefault();
    if (node.ariaBusy) return;
    node.ariaBusy = "true";
    problem.textContent = "";
    const values = [...new FormData(node)].map(([name, value]) => [name, String(value).trim()]);
    try {
      await submit(Object.fromEntries(values.filter(([, value]) => value)));
    } catch (error) {
      problem.textContent = explain(error);
    }
    node.ariaBusy = null;
  };
  return node;
}
