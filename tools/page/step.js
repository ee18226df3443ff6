// One step: its controls, what it waits for, what changed, its state, and where it is in the graph.

import { announce, answerForm, changeAndContinue, continueForm, runAgain } from "./actions.js";
import { go, href } from "./api.js";
import { diagram } from "./diagram.js";
import { button, byId, count, duration, h, paged, problem, section, show, time } from "./dom.js";
import { chip, subgraphName } from "./tree.js";
import { showChanges, showValue } from "./values.js";

export async function stepView(history, commit, session) {
  const [step, graph] = await Promise.all([history.call(`steps/${commit.hash}`), history.shape()]);
  const why = whyNotRunnable(history, session);
  const isOpen = !history.hasFuture(commit) && history.now.status !== "running";
  const isStuck = isOpen && !step.questions.length && commit.next.length > 0;
  const plan = isStuck && (await history.call("plan", { query: { rev: history.outermost(commit).hash } }));
  const nodes = graph.nodes.map((node) => node.id).filter((id) => !id.startsWith("__"));
  const events = [...step.events, ...step.pending].filter(
    (event) => !event.details.defaults && !event.details.released,
  );
  return [
    heading(history, commit),
    controls(history, commit, why, () =>
      changeAndContinue(history, commit, step.values, commit.ns ? [] : nodes),
    ),
    runBanner(history, step),
    isOpen && step.questions.map((question) => answerForm(history, commit, question, Boolean(why))),
    isStuck && continueForm(history, commit, step.errors, plan, Boolean(why)),
    section(
      "What changed",
      step.diff.length ? showChanges(step.diff) : h("p.muted", "Nothing in the state changed in this step."),
    ),
    section("State", state(history, step)),
    graph.nodes.length > 0 && section("Where it is in the graph", position(history, commit, graph)),
    events.length > 0 && section("Events", h("div.card", paged(events, event))),
  ];
}

function whyNotRunnable(history, session) {
  if (!session.can_write) return "This token can only view.";
  if (!history.now.graph) return "This server has no graph for this thread, so it can only be viewed.";
  return history.now.status === "running" ? "A run is in progress." : null;
}

function heading(history, commit) {
  const branch = history.branchOf(commit);
  return h(
    "header.heading",
    h("a.back", { href: href({ thread: history.name }) }, "‹ History"),
    h("h2", commit.label),
    h(
      "p.facts",
      branch && chip(branch, commit),
      commit.ns && h("span", `in ${subgraphName(commit)}`),
      time(commit.time),
      commit.actor && h("span", `by ${commit.actor}`),
      h(
        "a",
        { href: href({ thread: history.name, step: commit.hash }), title: "Link to this step" },
        h("code", commit.hash.slice(0, 10)),
      ),
    ),
  );
}

function controls(history, commit, why, change) {
  const earlier = () => go({ thread: history.name, step: commit.parent });
  const again = () => runAgain(history, commit).catch((error) => show(byId("notice"), problem(error)));
  const control = (label, cost, onclick, disabled) =>
    h(
      "div.control",
      button(label, onclick, { disabled, id: label.split(" ")[0].toLowerCase() }),
      h("small", cost),
    );
  return [
    h(
      "div.controls",
      control("View earlier step", "Free. Runs nothing.", earlier, !history.byHash.has(commit.parent)),
      control(
        "Run again from here",
        commit.next.length ? "Executes again. Shows the cost first." : "Nothing runs after this step.",
        again,
        Boolean(why) || !commit.next.length,
      ),
      control("Change this and continue", "Keeps the original.", change, Boolean(why)),
    ),
    why && history.now.status !== "running" && h("p.muted", why),
  ];
}

function runBanner(history, step) {
  const { status, run } = history.now;
  if (status === "running") {
    const stop = () =>
      history.call(`runs/${run.run_id}/cancel`, { body: {} }).then(
        () => announce("The run was asked to stop."),
        (error) => show(byId("notice"), problem(error)),
      );
    return h("div.callout.ask.line", h("strong", "Running…"), button("Stop", stop));
  }
  const isUnexplained =
    run?.error && step.commit.hash === history.now.head && !step.errors.length && run.status === "error";
  return (
    isUnexplained && problem({ message: `The last run failed: ${run.error.error}`, hint: run.error.message })
  );
}

let lastBlame = Promise.resolve();

/** Blame may read the whole history, so it is asked one step at a time, and not for steps already left. */
function blame(history, commit) {
  const asked = (lastBlame = lastBlame
    .then(() => (asked === lastBlame ? history.call("blame", { query: { rev: commit.hash } }) : []))
    .catch(() => []));
  return asked.then((rows) => new Map(rows.map((row) => [JSON.stringify(row.path), row])));
}

function author(history, row) {
  const { hash, time: when, message } = row.checkpoint;
  const title = `Written ${new Date(when).toLocaleString()}${message ? `: ${message}` : ""}`;
  const isEdit = row.events.some((event) => event.kind === "edit");
  return h(
    isEdit ? "a.credit.edited" : "a.credit",
    { href: href({ thread: history.name, step: hash }), title },
    row.author,
  );
}

function state(history, step) {
  const blamed = blame(history, step.commit);
  function credit(...path) {
    const place = h("span", { hidden: true });
    blamed.then((rows) => {
      const row = rows.get(JSON.stringify(path));
      if (row) place.replaceWith(author(history, row));
    });
    return place;
  }
  const field = ([key, value]) =>
    h(
      "div.entry",
      h("span.key", key),
      h(
        "div.item",
        showValue(value, (at) => credit(key, at)),
      ),
      credit(key),
    );
  const fields = Object.entries(step.values);
  return fields.length ? h("div.card.state", paged(fields, field)) : h("p.muted", "The state is empty.");
}

function position(history, commit, graph) {
  if (commit.ns) return diagram(graph, [], [commit.ns.split(/[:|]/)[0]]);
  const ran = commit.source === "loop" ? (history.byHash.get(commit.parent)?.next ?? []) : [];
  return diagram(graph, ran, commit.next.length ? commit.next : ["__end__"]);
}

function event({ kind, author, actor, writes, attachments, details, duration_ms, time: when }) {
  const keys = [...new Set(writes.map((write) => write.key))].join(", ") || "nothing";
  const value = "value" in attachments && showValue(attachments.value);
  const tokens = details.tokens && count(details.tokens.input + details.tokens.output, "token");
  const told = {
    input: () => `gave ${keys}`,
    write: () => `wrote ${keys}${details.reused ? ", reusing an earlier result" : ""}`,
    edit: () => `changed ${keys}`,
    mutation: () => `changed ${keys} in place`,
    question: () => ["asked: ", value],
    answer: () => ["answered: ", value],
    error: () => `failed: ${details.error}`,
    effect: () => `started an effect: ${details.effect}`,
  }[kind]();
  const cost = [kind === "write" && duration_ms > 0 && duration(duration_ms / 1000), tokens].filter(Boolean);
  const who = kind === "answer" ? (actor ?? "someone") : author;
  return h(
    "div.entry",
    h("span.key", who),
    h("div.item", told),
    h(
      "small",
      cost.map((part) => `${part} · `),
      time(when),
    ),
  );
}
