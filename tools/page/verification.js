// The badge that says whether a thread's record is intact.

import { button, count, dialog, h, show } from "./dom.js";

export class Verification {
  element = h("span");
  #checked = null;
  #timer = null;

  constructor(history) {
    this.history = history;
  }

  /** Check again once the thread has stopped changing. */
  refresh() {
    const { cursor, status } = this.history.now;
    if (cursor === this.#checked) return;
    show(this.element, status !== "running" && h("span.badge", "Verifying…"));
    clearTimeout(this.#timer);
    if (status !== "running") this.#timer = setTimeout(() => this.#check(cursor), this.#checked ? 700 : 0);
    this.#checked = cursor;
  }

  async #check(cursor) {
    const report = await this.history.call("verify").catch((error) => ({ failure: error.message }));
    if (cursor !== this.#checked) return;
    if (report.failure) this.#checked = null; // It is tried again when the server is back.
    const label = report.failure
      ? "Not verified"
      : report.ok
        ? "✓ Verified"
        : `✗ ${count(report.problems.length, "problem")}`;
    const explain = () => dialog("Verification", report.failure ? h("p", report.failure) : findings(report));
    show(this.element, button(label, explain, { class: report.ok ? "badge good" : "badge bad" }));
  }
}

function findings({ ok, commits, events, problems, removals }) {
  const list = (found) =>
    found.length > 0 &&
    h(
      "ul",
      found.map(({ kind, message }) => h("li", h("strong", kind), `: ${message}`)),
    );
  return [
    ok
      ? h(
          "p",
          `All ${count(commits, "step")} and ${count(events, "event")} match their hashes and the journal.`,
        )
      : h("p.error", "The record of this thread has been altered or damaged."),
    list(problems),
    list(removals),
    h(
      "p.muted",
      "To prove that the whole store was not rewritten, check it against an anchor kept elsewhere: ",
      h("code", "elsewhen verify --anchor FILE"),
    ),
  ];
}
