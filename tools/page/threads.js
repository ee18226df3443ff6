// The searchable list of threads.

import { call, currentPlace, href } from "./api.js";
import { button, byId, h, problem, show, time } from "./dom.js";

const PAGE = 50;
const WORDS = { waiting: "needs an answer" };

export const statusBadge = (status) => h(`span.status.${status}`, WORDS[status] ?? status);

let offset = 0;
let latestRequest = 0;
let drawn = "";

/** Fetch and draw the list, and return its threads. */
export async function listThreads() {
  const request = ++latestRequest;
  const [q, status] = [byId("search").value, byId("status").value];
  try {
    const found = await call("threads", { query: { q, ...(status && { status }), limit: PAGE, offset } });
    if (request === latestRequest) draw(found, q || status);
    return found.threads;
  } catch (error) {
    drawn = "";
    show(byId("thread-list"), problem(error));
    return [];
  }
}

function draw({ total, threads }, filtered) {
  const open = currentPlace().thread;
  if (drawn === (drawn = JSON.stringify([total, threads, open, offset, filtered]))) return;
  const list = byId("thread-list");
  const focused = list.contains(document.activeElement) && document.activeElement.href;
  const links = threads.map(({ thread_id: thread, status, updated_at }) =>
    h(
      "a.thread",
      { href: href({ thread }), "aria-current": thread === open && "page" },
      h("span.name", thread),
      h("span.line", statusBadge(status), time(updated_at)),
    ),
  );
  const turn = (by) => () => ((offset += by), listThreads());
  show(
    list,
    links,
    !total && h("p.muted", filtered ? "No thread matches." : "No threads yet. They appear here as they run."),
    (total > PAGE || offset > 0) &&
      h(
        "p.line",
        button("Newer", turn(-PAGE), { disabled: !offset }),
        h("span.muted", `${offset + 1}–${offset + threads.length} of ${total.toLocaleString()}`),
        button("Older", turn(PAGE), { disabled: offset + PAGE >= total }),
      ),
  );
  links.find((link) => link.href === focused)?.focus();
}

export function watchThreads() {
  let typing;
  for (const id of ["search", "status"]) {
    byId(id).addEventListener("input", () => {
      offset = 0;
      clearTimeout(typing);
      typing = setTimeout(listThreads, 150);
    });
  }
  // A large store takes long to list, and is asked that much less often.
  async function again() {
    const started = performance.now();
    if (!document.hidden) await listThreads();
    setTimeout(again, 5000 + 20 * (performance.now() - started));
  }
  setTimeout(again, 5000);
}
