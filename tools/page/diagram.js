// Draws the graph from left to right, with the nodes that have just run and those that run next.

import { h, svg } from "./dom.js";

const [HEIGHT, GAP_X, GAP_Y, PAD, LARGE] = [32, 34, 16, 34, 60];

/** Of a large graph, only what is within three edges of the step. */
function nearby(graph, focus) {
  if (graph.nodes.length <= LARGE) return graph.nodes.map((node) => node.id);
  let near = new Set(focus);
  for (let hop = 0; hop < 3; hop++) {
    const touching = graph.edges.filter(({ source, target }) => near.has(source) || near.has(target));
    near = new Set([...near, ...touching.flatMap(({ source, target }) => [source, target])]);
  }
  return [...near].slice(0, LARGE);
}

/** Each node stands to the right of all that lead to it, except along edges that close a loop. */
function columnsOf(ids, edges) {
  const [seen, order] = [new Set(), []];
  const visit = (id) => {
    if (seen.has(id)) return;
    seen.add(id);
    for (const edge of edges) if (edge.source === id) visit(edge.target);
    order.unshift(id);
  };
  [...ids.filter((id) => id === "__start__"), ...ids].forEach(visit);
  const [rank, columns] = [new Map(), []];
  for (const id of order) {
    const before = edges.filter((edge) => edge.target === id && rank.has(edge.source));
    rank.set(id, Math.max(0, ...before.map((edge) => rank.get(edge.source) + 1)));
    (columns[rank.get(id)] ??= []).push(id);
  }
  return columns;
}

const caption = (id) =>
  ({ __start__: "start", __end__: "end" })[id] ?? (id.length > 28 ? `${id.slice(0, 27)}…` : id);

function curve(from, to) {
  const [a, b] = [from.x + from.width / 2, to.x + to.width / 2];
  if (to.column === from.column + 1) {
    const [left, y1, y2] = [from.x + from.width, from.y + HEIGHT / 2, to.y + HEIGHT / 2];
    return `M${left} ${y1}C${left + 16} ${y1} ${to.x - 20} ${y2} ${to.x - 1} ${y2}`;
  }
  if (to.column > from.column)
    return `M${a} ${from.y}C${a + 20} ${from.y - 36} ${b - 20} ${to.y - 36} ${b} ${to.y - 1}`;
  const [y1, y2] = [from.y + HEIGHT, to.y + HEIGHT];
  return `M${a + 8} ${y1}C${a + 20} ${y1 + 36} ${b - 20} ${y2 + 36} ${b - 8} ${y2 + 1}`;
}

export function diagram(graph, ran, next) {
  const ids = nearby(graph, [...ran, ...next]);
  const edges = graph.edges.filter(({ source, target }) => ids.includes(source) && ids.includes(target));
  const columns = columnsOf(ids, edges);
  const tallest = Math.max(1, ...columns.map((column) => column.length));
  const boxes = new Map();
  let x = 2;
  columns.forEach((members, column) => {
    const width = 26 + 7.2 * Math.max(...members.map((id) => caption(id).length));
    const y = (at) => PAD + (at + (tallest - members.length) / 2) * (HEIGHT + GAP_Y);
    members.forEach((id, at) => boxes.set(id, { x, y: y(at), width, column }));
    x += width + GAP_X;
  });
  const node = ([id, { x, y, width }]) =>
    svg(
      "g",
      { class: next.includes(id) ? "next" : ran.includes(id) ? "ran" : "" },
      svg("rect", { x, y, width, height: HEIGHT, rx: id.startsWith("__") ? 16 : 7 }),
      svg("text", { x: x + width / 2, y: y + 20.5 }, caption(id)),
    );
  const edge = ({ source, target, conditional }) =>
    svg("path", {
      class: conditional ? "edge maybe" : "edge",
      d: curve(boxes.get(source), boxes.get(target)),
      "marker-end": "url(#arrow)",
    });
  const label = `The graph. Just ran: ${ran.map(caption).join(", ") || "nothing"}. Next: ${next.map(caption).join(", ")}.`;
  const picture = svg(
    "svg",
    {
      width: Math.max(0, x - GAP_X + 2),
      height: 2 * PAD + tallest * (HEIGHT + GAP_Y) - GAP_Y,
      role: "img",
      "aria-label": label,
    },
    svg(
      "marker",
      { id: "arrow", viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 6, markerHeight: 6, orient: "auto" },
      svg("path", { d: "M0 0L8 4L0 8z" }),
    ),
    edges.map(edge),
    [...boxes].map(node),
  );
  return h(
    "div.card.diagram",
    h("div.scroller", { tabindex: 0 }, picture),
    h(
      "small",
      h("span.swatch.ran"),
      "just ran",
      h("span.swatch.next"),
      "next",
      graph.observed && " · as far as this thread shows it",
    ),
  );
}
