// Two branches, or any two steps, side by side.

import { go, href } from "./api.js";
import { count, h, paged, section } from "./dom.js";
import { showValue, sides } from "./values.js";

export async function compareView(history, left, right) {
  const thread = history.name;
  const [{ diff }, { values }] = await Promise.all([
    history.call("diff", { query: { a: left.hash, b: right.hash } }),
    history.call(`steps/${right.hash}`),
  ]);

  function picker(commit, label, placeFor) {
    const tips = Object.entries(history.now.branches);
    if (!tips.some(([, hash]) => hash === commit.hash))
      tips.push([`${history.branchOf(commit)}, earlier`, commit.hash]);
    const options = tips.map(([name, hash]) =>
      h("option", { value: hash, selected: hash === commit.hash }, name),
    );
    const select = h(
      "select",
      {
        id: label.split(" ")[0].toLowerCase(),
        "aria-label": label,
        onchange: () => go(placeFor(select.value)),
      },
      options,
    );
    return h("div.side", select, h("a", { href: href({ thread, step: commit.hash }) }, commit.label));
  }

  const row = (name, a, b) =>
    h(
      "div.pair",
      h("span.key", name),
      [a, b].map((side) => h("div.side", side ?? h("span.muted", "not there"))),
    );
  const differing = new Set(diff.map((change) => change.path[0]));
  const same = Object.entries(values).filter(([key]) => !differing.has(key));
  const fork = lastShared(history, left, right);
  return [
    h(
      "header.heading",
      h("a.back", { href: href({ thread }) }, "‹ History"),
      h("h2", "Side by side"),
      h(
        "p.facts",
        h("span", count(diff.length, "difference")),
        fork && h("span", "They part at ", h("a", { href: href({ thread, step: fork.hash }) }, fork.label)),
      ),
    ),
    h(
      "div.card.comparison",
      row(
        "",
        picker(left, "Left branch", (against) => ({ thread, step: right.hash, against })),
        picker(right, "Right branch", (step) => ({ thread, step, against: left.hash })),
      ),
      paged(diff, (change) => row(change.path_text, ...sides(change))),
    ),
    same.length > 0 &&
      section(
        "The same in both",
        h(
          "div.card",
          paged(same, ([key, value]) => h("div.entry", h("span.key", key), h("div.item", showValue(value)))),
        ),
      ),
  ];
}

function lastShared(history, a, b) {
  while (a && b && a !== b) {
    if (a.row > b.row) a = history.byHash.get(a.parent);
    else b = history.byHash.get(b.parent);
  }
  return a && b;
}
