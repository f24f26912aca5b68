// Every change is confirmed in a dialog, and its outcome announced.

/** @import { Child } from "./dom.js" */
/** @import { Values } from "./form.js" */
/** @import { Changed, Tone } from "./types.js" */
import { explain } from "./api.js";
import { el, part } from "./dom.js";
import { refresh } from "./feed.js";
import { form } from "./form.js";
import { button } from "./widgets.js";

const TOAST_MS = 8000;

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {Child | Child[]} text
 * @property {Child[]} [fields]
 * @property {string} action The text of the button.
 * @property {Tone} [tone]
 * @property {(values: Values) => Promise<string>} perform Makes the change, and says what it did.
 */

/** @param {Question} question */
export function ask({ title, text, fields = [], action, tone = "", perform }) {
  const dialog = el("dialog", { "aria-label": title });
  dialog.onclose = () => dialog.remove();
  const buttons = el(
    "div",
    { class: "row end" },
    button("Cancel", () => dialog.close()),
    el("button", { class: `primary ${tone}`, autofocus: !fields.length }, action),
  );
  const submit = async (/** @type {Values} */ values) => {
    try {
      announce(await perform(values));
    } catch (error) {
      if (dialog.open) throw error;
      announce(`That failed: ${explain(error)}`);
    }
    dialog.close();
    refresh();
  };
  dialog.append(form([el("h2", {}, title), el("p", { class: "muted" }, text), fields], buttons, submit));
  document.body.append(dialog);
  dialog.showModal();
}

export function closeDialog() {
  document.querySelector("dialog")?.close();
}

/**
 * Says how far a change has reached, for a rule or list that is shared.
 * @param {{redis: string | null}} subject
 * @param {Changed} answer
 */
export function reach({ redis }, { scope }) {
  if (!redis) return "";
  return scope === "fleet" ? " This holds across the fleet." : " This holds on this node only, until Redis has it.";
}

/** @param {string} text */
function announce(text) {
  const toast = el("p", {}, text);
  part("toast").replaceChildren(toast);
  setTimeout(() => toast.remove(), TOAST_MS);
}
