// A form for a state. Only the fields that were changed are sent, so the rest keep their exact types.

import { parse } from "./api.js";
import { h, paged } from "./dom.js";
import { isConversation, isRecord, speaker } from "./values.js";

const DATE = /^\d{4}-\d\d-\d\d$/;
const MAX_DEPTH = 3;

/** A control for one value, and how to read the value back from it. */
function control(value) {
  if (typeof value === "boolean")
    return [h("input", { type: "checkbox", checked: value }), (input) => input.checked];
  if (typeof value === "number" || JSON.isRawJSON?.(value)) {
    const attributes = {
      value: JSON.stringify(value),
      inputmode: "decimal",
      required: true,
      title: "A number such as 1250.5, without separators",
    };
    return [
      h("input", { ...attributes, pattern: "-?(0|[1-9]\\d*)(\\.\\d+)?([eE][\\-+]?\\d+)?" }),
      (input) => JSON.rawJSON?.(input.value) ?? Number(input.value),
    ];
  }
  if (typeof value !== "string")
    return [h("textarea.json", JSON.stringify(value, null, 2)), (input) => parse(input.value)];
  const date = DATE.test(value) && h("input", { type: "date", value, required: true });
  return [date && date.value ? date : h("textarea", value), (input) => input.value];
}

export function form(values) {
  const inputs = [];
  const shown = (input) => (input.type === "checkbox" ? input.checked : input.value);

  function field(label, path, value) {
    const group = (items, draw, latest) =>
      h("fieldset", h("legend", label), paged(items, draw, { size: 20, latest }));
    if (isConversation(value)) {
      return group([...value.keys()], (at) => messageFields(value[at], [...path, at]), true);
    }
    if (isRecord(value) && !Array.isArray(value) && Object.keys(value).length && path.length < MAX_DEPTH) {
      return group(Object.keys(value), (key) => field(key, [...path, key], value[key]));
    }
    const [input, read] = control(value);
    const initial = shown(input);
    inputs.push({ label, path, read: () => read(input), isChanged: () => shown(input) !== initial });
    // A date control shows 03/04 or 04/03 by locale, which is the very mistake that is being corrected.
    const inWords = input.type === "date" && h("small");
    const element = h(
      input.type === "checkbox" ? "label.field.check" : "label.field",
      h("span", label),
      input,
      inWords,
    );
    const update = () => {
      element.classList.toggle("changed", shown(input) !== initial);
      if (inWords)
        inWords.textContent = input.valueAsDate?.toLocaleDateString(undefined, {
          dateStyle: "full",
          timeZone: "UTC",
        });
    };
    input.addEventListener("input", update);
    update();
    return element;
  }

  function messageFields(message, path) {
    const calls = Array.isArray(message.tool_calls) ? message.tool_calls : [];
    return h(
      "div",
      field(speaker(message), [...path, "content"], message.content),
      calls.map(
        (call, at) =>
          call?.args && field(`Arguments of ${call.name}`, [...path, "tool_calls", at, "args"], call.args),
      ),
    );
  }

  function change({ label, path, read }) {
    try {
      return { path, value: read() };
    } catch (error) {
      throw new Error(`${label} is not valid JSON: ${error.message}`);
    }
  }

  return {
    element: h(
      "div",
      paged(Object.keys(values), (key) => field(key, [key], values[key])),
    ),
    changes: () => inputs.filter((input) => input.isChanged()).map(change),
  };
}
