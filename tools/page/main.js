// Keeps the three panes in step with the address, and with the thread as it changes.

import { announce } from "./actions.js";
import { call, currentPlace, go, href } from "./api.js";
import { compareView } from "./compare.js";
import { byId, h, problem, show } from "./dom.js";
import { History } from "./history.js";
import { stepView } from "./step.js";
import { listThreads, statusBadge, watchThreads } from "./threads.js";
import { Tree } from "./tree.js";
import { Verification } from "./verification.js";

let session, history, verification;
let [shown, loading] = [null, false];

const tree = new Tree(byId("tree"), (commit, byKeyboard) => {
  const place = { thread: history.name, step: commit.hash };
  if (!byKeyboard) return go(place);
  window.history.replaceState(null, "", href(place)); // Arrow keys should not fill the Back button.
  draw();
});

function navigate() {
  const { thread, step } = currentPlace();
  document.body.dataset.pane = step ? "detail" : thread ? "history" : "threads";
  document.title = thread ? `${thread} · elsewhen` : "elsewhen";
  if (thread !== history?.name) {
    history?.close();
    history = thread ? new History(thread, onChange, onError) : undefined;
    verification = history && new Verification(history);
    shown = null;
    announce();
    show(byId("thread-header"));
    show(byId("detail"), h("p.muted.empty", thread ? "Loading…" : "Choose a thread."));
    tree.draw(null);
    listThreads();
  }
  if (history?.now) draw();
}

function onChange() {
  if (history.status !== (history.status = history.now.status)) listThreads();
  verification.refresh();
  draw();
}

function onError(error) {
  shown = null;
  document.body.dataset.pane = "detail";
  const reason = error.status ? error : { message: "The server cannot be reached.", hint: "Trying again…" };
  show(byId("detail"), h("a.back", { href: "#" }, "‹ Threads"), problem(reason));
}

const commitAt = (name) => history.find(name === "HEAD" ? null : name);

function draw() {
  const { name: thread, now } = history;
  const others = Object.keys(now.branches).filter((branch) => now.branches[branch] !== now.head);
  const against = others.includes("main") ? "main" : others.at(-1);
  show(
    byId("thread-header"),
    h("a.back", { href: "#" }, "‹ Threads"),
    h("h1", { title: thread }, thread),
    h(
      "div.facts",
      statusBadge(now.status),
      verification.element,
      against && h("a", { href: href({ thread, step: "HEAD", against }) }, "Compare branches"),
    ),
  );
  tree.draw(history, commitAt(currentPlace().step));
  drawDetail();
}

/** One request at a time: whatever changed meanwhile is drawn next. */
async function drawDetail() {
  if (loading || !history?.now) return;
  const { step, against } = currentPlace();
  const [open, commit, other] = [history, commitAt(step), against && commitAt(against)];
  // A past step does not change, and drawing it again would lose the reader's place.
  const isLive = commit && !history.hasFuture(commit);
  const wanted = JSON.stringify([
    history.name,
    commit?.hash,
    other?.hash,
    history.now.status,
    history.now.graph,
    isLive && history.now.cursor,
  ]);
  if (wanted === shown) return;
  loading = true;
  let view;
  try {
    if (!commit || (against && !other))
      view = h(
        "p.muted.empty",
        history.commits.length ? "This thread has no such step." : "This thread has no steps yet.",
      );
    else view = await (other ? compareView(history, other, commit) : stepView(history, commit, session));
  } catch (error) {
    view = problem(error);
  }
  loading = false;
  if (open === history) {
    const focused = byId("detail").contains(document.activeElement) && document.activeElement.id;
    show(byId("detail"), view);
    if (focused) byId(focused)?.focus();
    shown = wanted;
  }
  drawDetail();
}

session = await call("session");
show(
  byId("session"),
  [session.store, session.actor, !session.can_write && "view only"].filter(Boolean).join(" · "),
);
addEventListener("hashchange", navigate);
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.closest("input, textarea, select, dialog")) return;
  event.preventDefault();
  byId("search").focus();
});
const [latest] = await listThreads();
if (latest && !currentPlace().thread && matchMedia("(min-width: 900px)").matches)
  location.replace(href({ thread: latest.thread_id }));
watchThreads();
navigate();
