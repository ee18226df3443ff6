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
  const step = (commit.line?.last ?? commit).hash;
  return [
    ` The original is kept on ${history.branchOf(commit) ?? "its branch"}. `,
    h("a", { href: href({ thread, step }) }, "View the original"),
    " · ",
    h("a", { href: href({ thread, step: "HEAD", against: step }) }, "Compare with it"),
  ];
}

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
    h("tr", h("td", name), h("td", duration(seconds)), h("td", tokens ? tokens.toLocaleString() : "none"));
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
    plan.effects.map(({ node, effect }) => h("li", h("strong", node), `: ${effect}`)),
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
          plan.questions.map(({ node, value }) => h("li", h("strong", node), ": ", showValue(value))),
        )
      : h("p.muted", "None."),
    h("h3", "Effects that would repeat"),
    plan.effects.length
      ? h(
          "div.callout.warn",
          effectList(plan),
          h("label.check", repeat, "Repeat these. Otherwise the run pauses before them."),
        )
      : h("p.muted", "None are declared."),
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
    if (edited.commit.next.length) await run(history, edited.commit);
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

/** The step of the main graph that waits, or null if that is the head: a second answer there is refused. */
function waitingStep(history, commit) {
  const root = commit.ns ? history.commits.find((other) => other.id === commit.within) : commit;
  return root?.hash === history.now.head ? null : root;
}

export function answerForm(history, commit, { id, node, value }, disabled) {
  const answer = h("input", { "aria-label": "Answer", placeholder: "Your answer", required: true, disabled });
  const format = h(
    "select",
    { "aria-label": "Send the answer as", disabled },
    h("option", "as text"),
    h("option", "as JSON"),
  );
  const controls = h("div.line", answer, format, h("button.primary", { disabled }, "Answer"));
  return inline(
    "ask",
    [h("strong", `${node} asks`), h("div.question", showValue(value)), controls],
    async () => {
      const given = format.value === "as JSON" ? parse(answer.value) : answer.value;
      await run(history, waitingStep(history, commit), { command: { resume: { [id]: given } } });
    },
  );
}

/** For a step that is paused or has failed. `plan` tells whether going on would repeat an effect. */
export function continueForm(history, commit, failures, plan, disabled) {
  const repeats = { effects: plan.effects.filter(({ node }) => commit.next.includes(node)) };
  const label = repeats.effects.length
    ? "Continue and repeat this"
    : failures.length
      ? "Try again"
      : "Continue";
  const children = [
    failures.map(({ node, error }) => [h("strong", `${node} failed`), h("pre", error)]),
    !failures.length && h("strong", `Paused before ${[...new Set(commit.next)].join(", ")}`),
    repeats.effects.length > 0 && [
      h("p", "This has been done before, and would be done again:"),
      effectList(repeats),
    ],
    h("p", h("button.primary", { disabled }, label)),
  ];
  return inline(failures.length ? "bad" : "warn", children, () =>
    run(history, waitingStep(history, commit), { repeat_effects: repeats.effects.length > 0 }),
  );
}
