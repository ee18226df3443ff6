// Showing stored values: plain ones, conversations, and the changes between two states.

import { button, h, paged } from "./dom.js";

const LONG_TEXT = 1500;
const SPEAKERS = {
  human: "User",
  user: "User",
  ai: "Assistant",
  assistant: "Assistant",
  system: "System",
  tool: "Tool",
};

export const isRecord = (value) => typeof value === "object" && value !== null && !JSON.isRawJSON?.(value);

const roleOf = (value) => value.type ?? value.role;
const isMessage = (value) => isRecord(value) && "content" in value && Object.hasOwn(SPEAKERS, roleOf(value));

export const isConversation = (value) => Array.isArray(value) && value.length > 0 && value.every(isMessage);

export const speaker = (message) => SPEAKERS[roleOf(message)] + (message.name ? ` · ${message.name}` : "");

function text(content) {
  if (content.length <= LONG_TEXT) return h("span.prose", content);
  const all = button(
    `Show all ${content.length.toLocaleString()} characters`,
    () => element.replaceChildren(content),
    { class: "link" },
  );
  const element = h("span.prose", content.slice(0, LONG_TEXT), "… ", all);
  return element;
}

function message(value, note) {
  const blocks = Array.isArray(value.content) ? value.content : [value.content];
  return h(
    `div.message.${SPEAKERS[roleOf(value)].toLowerCase()}`,
    h("div.line", h("strong", speaker(value)), note),
    blocks.filter(Boolean).map((block) => h("div", showValue(block.type === "text" ? block.text : block))),
    Array.isArray(value.tool_calls) &&
      value.tool_calls.map((call) =>
        h("code.call", text(`${call?.name}(${JSON.stringify(call?.args) ?? ""})`)),
      ),
  );
}

/** `noteOn(index)` may give a remark on each item of a list, such as who wrote it. */
export function showValue(value, noteOn = () => null, depth = 0) {
  if (typeof value === "string") return value ? text(value) : h("span.muted", "(empty text)");
  if (!isRecord(value)) return h("span.number", JSON.stringify(value) ?? "");
  if (isMessage(value)) return message(value);
  if (isConversation(value)) {
    return h(
      "div.conversation",
      paged([...value.keys()], (at) => message(value[at], noteOn(at)), { latest: true }),
    );
  }
  const entries = Object.entries(value);
  if (!entries.length || depth > 4) return h("code", text(JSON.stringify(value)));
  const entry = ([key, item]) =>
    h(
      "div.entry",
      h("span.key", key),
      h("div.item", showValue(item, undefined, depth + 1)),
      Array.isArray(value) && noteOn(+key),
    );
  return h("div.record", paged(entries, entry));
}

/** Two texts, with the part in which they differ marked, and long common ends left out. */
function marked(old, now) {
  let [start, end] = [0, 0];
  const shorter = Math.min(old.length, now.length);
  while (start < shorter && old[start] === now[start]) start++;
  while (end < shorter - start && old.at(-1 - end) === now.at(-1 - end)) end++;
  while (start > 0 && /\S/.test(old[start - 1])) start--;
  while (end > 0 && /\S/.test(old.at(-end))) end--;
  const before = (start > 200 ? "…" : "") + old.slice(Math.max(0, start - 200), start);
  const after = old.slice(old.length - end).slice(0, 200) + (end > 200 ? "…" : "");
  const side = (tag, whole) =>
    h("span.prose", before, h(tag, text(whole.slice(start, whole.length - end))), after);
  return [side("del", old), side("ins", now)];
}

/** A change's old and new side; null for a side that has nothing. */
export function sides({ kind, old, new: now }) {
  if (kind === "reordered") return [`at position ${old}`, `at position ${now}`];
  if (kind === "changed" && typeof old === "string" && typeof now === "string") return marked(old, now);
  return [kind === "added" ? null : showValue(old), kind === "removed" ? null : showValue(now)];
}

export function showChanges(changes) {
  const row = (change) => {
    const [old, now] = sides(change);
    const both = old &&
      now && [h("div.old", old), h("span.muted", { "aria-label": "became" }, "→"), h("div", now)];
    return h(
      "div.entry",
      h("span.key", change.path_text, h(`small.${change.kind}`, change.kind)),
      h("div.item.change", both || (old ?? now)),
    );
  };
  return h("div.card", paged(changes, row));
}
