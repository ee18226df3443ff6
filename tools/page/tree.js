// Draws a thread as a tree. Only the rows in view exist, so thousands of commits cost no more than ten.

import { h, show, svg, time } from "./dom.js";

const ROW = 48;
const LANE = 18;
const MARGIN = 8;

const x = (line) => 22 + LANE * (line?.lane ?? 0);
const y = (commit) => commit.row * ROW + ROW / 2;

export const chip = (name, commit) => h(`span.chip.c${commit?.line?.colour ?? 0}`, { title: name }, name);

export const subgraphName = (commit) =>
  commit.ns
    .split("|")
    .map((part) => part.split(":")[0])
    .join(" › ");

export class Tree {
  /** `choose(commit, byKeyboard)` is called when a step is picked. */
  constructor(element, choose) {
    this.element = element;
    element.addEventListener("scroll", () => this.#paint());
    new ResizeObserver(() => this.#reveal()).observe(element);
    element.addEventListener("click", (event) => {
      const row = event.target.closest("[data-row]");
      if (row) choose(this.history.commits[row.dataset.row], false);
    });
    element.addEventListener("keydown", (event) => {
      const page = Math.floor(element.clientHeight / ROW);
      const by = {
        ArrowUp: -1,
        ArrowDown: 1,
        PageUp: -page,
        PageDown: page,
        Home: -Infinity,
        End: Infinity,
        Enter: 0,
      }[event.key];
      const commits = this.history?.commits;
      if (by === undefined || !commits?.length) return;
      event.preventDefault();
      choose(commits[Math.max(0, Math.min(commits.length - 1, (this.selected?.row ?? 0) + by))], by !== 0);
    });
  }

  draw(history, selected) {
    const moved = selected?.hash !== this.selected?.hash;
    Object.assign(this, { history, selected, names: new Map() });
    const name = (hash, label) => this.names.set(hash, [...(this.names.get(hash) ?? []), label]);
    for (const [branch, hash] of Object.entries(history?.now.branches ?? {})) name(hash, branch);
    for (const [tag, hash] of Object.entries(history?.now.tags ?? {})) name(hash, `tag: ${tag}`);
    this.#paint();
    if (moved) this.#reveal();
  }

  #reveal() {
    const { element, selected } = this;
    if (selected) {
      const top = selected.row * ROW;
      element.scrollTop = Math.max(
        Math.min(element.scrollTop, top - ROW),
        top + 2 * ROW - element.clientHeight,
      );
    }
    this.#paint();
  }

  #paint() {
    const { element, history, selected } = this;
    if (!history) return show(element);
    const first = Math.max(0, Math.floor(element.scrollTop / ROW) - MARGIN);
    const visible = history.commits.slice(first, first + Math.ceil(element.clientHeight / ROW) + 2 * MARGIN);
    const [top, height, width] = [first * ROW, visible.length * ROW, x({ lane: history.lanes })];
    const lines = history.lines.filter((line) => y(line.last) >= top && line.top * ROW <= top + height);
    const picture = svg(
      "svg",
      {
        width,
        height,
        viewBox: `0 ${top} ${width} ${height}`,
        style: { top: `${top}px` },
        "aria-hidden": "true",
      },
      lines.map((line) => svg("path", { class: `c${line.colour}`, d: pathOf(line) })),
      visible.map((commit) => dot(commit, commit === selected)),
    );
    const rows = visible.map((commit) => this.#row(commit, width));
    show(element, h("div.rows", { style: { height: `${history.commits.length * ROW}px` } }, rows, picture));
    element.setAttribute("aria-activedescendant", selected ? `row-${selected.row}` : "");
  }

  #row(commit, indent) {
    const { history, selected } = this;
    const depth = commit.ns ? commit.ns.split("|").length : 0;
    const attributes = {
      id: `row-${commit.row}`,
      role: "option",
      title: `View earlier step: ${commit.label}`,
      "data-row": commit.row,
      "aria-selected": String(commit === selected),
      "aria-posinset": commit.row + 1,
      "aria-setsize": history.commits.length,
      style: { top: `${commit.row * ROW}px`, height: `${ROW}px`, paddingLeft: `${indent + 14 * depth}px` },
    };
    return h(
      "div.row",
      attributes,
      h(
        "span.text",
        h("span.name", commit.label),
        h(
          "small",
          depth > 0 && `in ${subgraphName(commit)} · `,
          time(commit.time),
          commit.hash === history.now.head && " · current",
        ),
      ),
      this.names.get(commit.hash)?.map((name) => chip(name, commit)),
    );
  }
}

function pathOf(line) {
  const { source, last } = line;
  const top = y({ row: line.top });
  if (!source) return `M${x(line)} ${top}V${y(last)}`;
  const bend = top + ROW * 0.8;
  return `M${x(source)} ${top}C${x(source)} ${bend - 12} ${x(line)} ${top + 12} ${x(line)} ${bend}V${y(last)}`;
}

function dot(commit, isSelected) {
  const [cx, cy, r] = [x(commit.line), y(commit), commit.ns ? 3 : isSelected ? 6.5 : 5];
  const style = `c${commit.line?.colour ?? 0} ${isSelected || commit.source === "update" ? "solid" : ""}`;
  return commit.source === "update"
    ? svg("path", {
        class: style,
        d: `M${cx} ${cy - r - 1}l${r + 1} ${r + 1}l${-r - 1} ${r + 1}l${-r - 1} ${-r - 1}z`,
      })
    : svg("circle", { class: style, cx, cy, r });
}
