// Building elements. Children are always text or nodes, never markup, so users' data stays text.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return show(element, children);
}

/** Replace an element's children. Null, undefined and false are left out. */
export function show(element, ...children) {
  const fragment = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) if (child != null && child !== false) fragment.append(child);
  element.replaceChildren(fragment);
  return element;
}

/** `h("p.muted", {title}, "text")`; the attributes may be left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  const element = fill(document.createElement(tag), attributes, rest);
  element.classList.add(...classes);
  return element;
}

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const byId = (id) => document.getElementById(id);

export const button = (label, onclick, attributes = {}) =>
  h("button", { type: "button", onclick, ...attributes }, label);

export const section = (title, ...children) => h("section", h("h3", title), children);

export const problem = (error) =>
  h("div.callout.bad", { role: "alert" }, h("strong", error.message), error.hint && h("p", error.hint));

export const count = (n, noun) => `${n.toLocaleString()} ${noun}${n === 1 ? "" : "s"}`;

export const duration = (seconds) =>
  seconds >= 1
    ? `${seconds.toFixed(1)} s`
    : seconds >= 0.001
      ? `${Math.round(seconds * 1000)} ms`
      : "under 1 ms";

const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const calendar = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export function time(iso) {
  const date = new Date(iso);
  const today = date.toDateString() === new Date().toDateString();
  return h("time", { datetime: iso, title: iso }, (today ? clock : calendar).format(date));
}

/** Show `items` a page at a time, from the start, or from the end if `latest`. */
export function paged(items, draw, { size = 50, latest = false } = {}) {
  const from = latest ? Math.max(0, items.length - size) : 0;
  const page = items.slice(from, from + size).map(draw);
  const rest = latest ? items.slice(0, from) : items.slice(size);
  if (!rest.length) return page;
  const expand = () => more.replaceWith(...paged(rest, draw, { size: size * 2, latest }));
  const more = button(`Show ${latest ? "earlier" : "more"} (${rest.length.toLocaleString()})`, expand, {
    class: "link",
  });
  return latest ? [more, ...page] : [...page, more];
}

/** A modal form. It stays open, and shows the error, if `submit` throws. */
export function dialog(title, body, { action, submit } = {}) {
  const errors = h("div");
  const confirm = action && h("button.primary", action);
  async function onsubmit(event) {
    event.preventDefault();
    confirm.disabled = true;
    try {
      await submit();
      element.close();
    } catch (error) {
      show(errors, problem(error));
    }
    confirm.disabled = false;
  }
  const cancel = button(action ? "Cancel" : "Close", () => element.close());
  const form = h(
    "form",
    { onsubmit },
    h("h2", title),
    h("div.body", body),
    errors,
    h("footer", cancel, confirm),
  );
  const element = h("dialog", { "aria-label": title, onclose: () => element.remove() }, form);
  document.body.append(element);
  element.showModal();
  return element;
}
