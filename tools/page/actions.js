// The things that cost something: running again, changing a step, and answering a question.

import { go, href, parse } from "./api.js";
import { button, byId, count, dialog, duration, h, problem, show } from "./dom.js";
import { form } from "./form.js";
import { showValue } from "./values.js";

export function announce(...children) {
  const dismiss = button("Dismiss", () => announce(), { class: "link" });
  show(byId("notice"), children.length > 0 && h("div.callout.good.line", h("span", children), dismiss));
}

/** Start a run, from `commit` or else from the head, and follow it. */
async function run(history, commit, options = {}) {
  const from = commit && { checkpoint: { checkpoint_id: commit.id, checkpoint_ns: commit.ns ?? "" } };
  await history.call("runs", {
    body: { assistant_id: history.now.graph, multitask_strategy: "reject", ...from, ...options },
  });
  go({ thread: history.name, step: "HEAD" });
}

/** Call before the change: afterwards it links to where the thread had got to on the commit's branch. */
function whereTheOriginalIs(history, commit) {
  const thread = history.name;
  const end = commit.line?.last ?? commit;
  // While a subgraph is unfinished, the main graph has no step that would differ.
  const isInside = commit.ns && end === history.outermost(commit);
  const step = (isInside ? commit : end).hash;
  return [
    ` The original is kept on ${history.branchOf(commit) ?? "its branch"}. `,
    h("a", { href: href({ thread, step }) }, "View the original"),
    !isInside && [" · ", h("a", { href: href({ thread, step: "HEAD", against: step }) }, "Compare with it")],
  ];
}

/** A node inside a subgraph is named like `outer|inner`. */
const nodeName = (path) => path.replaceAll("|", " › ");

function costs(plan) {
  if (!plan.steps.length)
    return h(
      "p",
      `Next: ${plan.next.join(", ")}. Nothing has run from here before, so the cost is not known.`,
    );
  const totals = new Map();
  for (const { node, seconds, input_tokens, output_tokens } of plan.steps) {
    const sum = totals.get(node) ?? { times: 0, seconds: 0, tokens: 0 };
    totals.set(node, {
      times: sum.times + 1,
      seconds: sum.seconds + seconds,
      tokens: sum.tokens + input_tokens + output_tokens,
    });
  }
  const row = (name, seconds, tokens) =>
    h(
      "tr",
      h("td", nodeName(name)),
      h("td", duration(seconds)),
      h("td", tokens ? tokens.toLocaleString() : "none"),
    );
  return h(
    "table.costs",
    h("thead", h("tr", h("th", "Will run"), h("th", "Time last time"), h("th", "Model tokens"))),
    h(
      "tbody",
      [...totals].map(([node, sum]) =>
        row(sum.times > 1 ? `${node} (${count(sum.times, "time")})` : node, sum.seconds, sum.tokens),
      ),
    ),
    totals.size > 1 && h("tfoot", row("In all", plan.seconds, plan.input_tokens + plan.output_tokens)),
  );
}

const effectList = (plan) =>
  h(
    "ul",
    plan.effects.map(({ node, effect }) => h("li", h("strong", nodeName(node)), `: ${effect}`)),
  );

export async function runAgain(history, commit) {
  const plan = await history.call("plan", { query: { rev: commit.hash } });
  const repeat = h("input", { type: "checkbox" });
  const body = [
    h(
      "p",
      "This executes the steps again, so ",
      h("strong", "the answer may differ"),
      ". The original is kept.",
    ),
    costs(plan),
    h("h3", "Approvals that will be asked again"),
    plan.questions.length
      ? h(
          "ul",
          plan.questions.map(({ node, value }) =>
            h("li", h("strong", nodeName(node)), ": ", showValue(value)),
          ),
        )
      : h("p.muted", "None."),
    h("h3", "Effects that would repeat"),
    plan.effects.length
      ? h(
          "div.callout.warn",
          effectList(plan),
          h("label.check", repeat, "Repeat these. Otherwise the run pauses before them."),
        )
      : h("p.muted", "None are declared. If these steps act on the world, they will do so again."),
  ];
  async function submit() {
    const original = history.hasFuture(commit) && whereTheOriginalIs(history, commit);
    await run(history, commit, { repeat_effects: repeat.checked });
    announce(`Ran again from “${commit.label}”.`, original);
  }
  dialog("Run again from here", body, { action: "Run again", submit });
}

export function changeAndContinue(history, commit, values, nodes) {
  const fields = form(values);
  const why = h("input", { required: true, pattern: ".*\\S.*", placeholder: "For the record" });
  const asNode = h(
    "select",
    h("option", { value: "" }, "whichever ran last"),
    nodes.map((node) => h("option", { value: node }, node)),
  );
  const body = [
    h(
      "p",
      `Change the state at “${commit.label}”, and continue from there. `,
      h("strong", "The original is kept"),
      ", and this change is recorded with your reason.",
    ),
    fields.element,
    h(
      "details",
      h("summary", "Advanced"),
      h("label.field", "Continue as if this node had made the change", asNode),
    ),
    h("label.field.why", "Why are you changing it?", why),
  ];
  let edited = null; // If the run cannot start, trying again must not make the edit twice.
  async function submit() {
    const set = fields.changes();
    if (!set.length) throw new Error("Nothing is changed yet.");
    const original = whereTheOriginalIs(history, commit);
    const body = {
      rev: commit.hash,
      set,
      message: why.value,
      ...(asNode.value && { as_node: asNode.value }),
    };
    if (edited?.request !== JSON.stringify(body))
      edited = { ...(await history.call("edit", { body })), request: JSON.stringify(body) };
    if (edited.commit.next.length || edited.commit.ns) await run(history, edited.commit);
    go({ thread: history.name, step: "HEAD" });
    announce(`Changed on ${edited.branch}.`, original);
  }
  dialog("Change this and continue", body, { action: "Change and continue", submit });
}

/** A form inside the page, which shows its own errors. */
function inline(style, children, submit) {
  const errors = h("div");
  async function onsubmit(event) {
    event.preventDefault();
    const pressed = event.submitter;
    pressed.disabled = true;
    await submit().catch((error) => (show(errors, problem(error)), (pressed.disabled = false)));
  }
  return h(`form.callout.${style}`, { onsubmit }, children, errors);
}

/** A run that names no step goes on from the head, where a second answer is refused, and does not fork. */
const isAtHead = (history, commit) => history.outermost(commit).hash === history.now.head;

/** Answers being typed, by question, since the step is drawn again whenever another one is answered. */
const drafts = new Map();

export function answerForm(history, commit, { id, node, value }, disabled) {
  const answer = h("input", {
    id: `answer-${id}`,
    "aria-label": "Answer",
    placeholder: "Your answer",
    value: drafts.get(id)?.text,
    required: true,
    disabled,
  });
  const format = h(
    "select",
    { "aria-label": "Send the answer as", disabled },
    h("option", "as text"),
    h("option", { selected: drafts.get(id)?.format === "as JSON" }, "as JSON"),
  );
  const oninput = () => drafts.set(id, { text: answer.value, format: format.value });
  const controls = h("div.line", { oninput }, answer, format, h("button.primary", { disabled }, "Answer"));
  return inline(
    "ask",
    [h("strong", `${node} asks`), h("div.question", showValue(value)), controls],
    async () => {
      const given = format.value === "as JSON" ? parse(answer.value) : answer.value;
      const from = isAtHead(history, commit) ? null : history.outermost(commit);
      await run(history, from, { command: { resume: { [id]: given } } });
      drafts.delete(id);
    },
  );
}

/** For a step that is paused or has failed. `plan` tells whether going on would repeat an effect. */
export function continueForm(history, commit, failures, plan, disabled) {
  // Leave to repeat holds for the whole run, so it is asked for the later effects too.
  const { next } = history.outermost(commit);
  const repeats = plan.effects.some(({ node }) => next.includes(node.split("|")[0]));
  const label = repeats ? "Continue and repeat this" : failures.length ? "Try again" : "Continue";
  const children = [
    failures.map(({ node, error }) => [h("strong", `${node} failed`), h("pre", error)]),
    !failures.length && h("strong", `Paused before ${[...new Set(commit.next)].join(", ")}`),
    !failures.length &&
      !history.now.run &&
      h("p", "If another program is still running this thread, let it finish."),
    repeats && [h("p", "This has been done before, and would be done again:"), effectList(plan)],
    h("p", h("button.primary", { disabled }, label)),
  ];
  return inline(failures.length ? "bad" : "warn", children, () =>
    run(history, isAtHead(history, commit) ? null : commit, { repeat_effects: repeats }),
  );
}
