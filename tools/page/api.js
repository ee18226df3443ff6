// Calling the server, and the page's own addresses.

import { dialog, h } from "./dom.js";

let signingIn = null;

function signIn() {
  const token = h("input", { type: "password", required: true, autocomplete: "off", pattern: "[ -~]+" });
  const refused = sessionStorage.getItem("token") && h("p.error", "That token was not accepted.");
  const submit = () => sessionStorage.setItem("token", token.value.trim());
  const element = dialog("This server needs a token", [refused, h("label.field", "Token", token)], {
    action: "Sign in",
    submit,
  });
  return new Promise((resolve) => element.addEventListener("close", resolve)).then(() => (signingIn = null));
}

/** Keeps the digits of integers that a JavaScript number would round. */
export const parse = (text) =>
  JSON.parse(text, (_, value, context) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source ?? "")
      ? JSON.rawJSON(context.source)
      : value,
  );

export async function call(path, { query = {}, body, signal } = {}) {
  for (;;) {
    const token = sessionStorage.getItem("token");
    const response = await fetch(`${path}?${new URLSearchParams(query)}`, {
      signal,
      headers: { ...(token && { "x-api-key": token }), ...(body && { "content-type": "application/json" }) },
      ...(body && { method: "POST", body: JSON.stringify(body) }),
    });
    if (response.status === 401) {
      await (signingIn ??= signIn());
      continue;
    }
    const text = await response.text();
    if (response.ok) return text ? (/\d{16}[,}\]]/.test(text) ? parse : JSON.parse)(text) : null;
    const { detail, hint } = response.headers.get("content-type")?.includes("json") ? JSON.parse(text) : {};
    throw Object.assign(new Error(detail ?? `The server answered ${response.status}.`), {
      hint,
      status: response.status,
    });
  }
}

/** The name travels in the query, where a browser cannot mistake "." or ".." for a path. */
export const callThread = (name, path, { query, ...options } = {}) =>
  call(`threads/-/${path}`, { query: { thread_id: name, ...query }, ...options });

/** A place is `{thread, step, against}`. Without a step it follows the latest. */
export const href = (place) => `#${new URLSearchParams(Object.entries(place).filter(([, value]) => value))}`;

export const currentPlace = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const go = (place) => (location.hash = href(place));
