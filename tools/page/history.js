// One thread's commits and branches, kept up to date by long polling, and laid out in lanes.

import { callThread } from "./api.js";

const MAX_LANES = 8;
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export class History {
  /** Oldest first. Each gets its `row`, and the `line` that it stands on. */
  commits = [];
  /**
   * Unbranched runs of commits: `{lane, colour, from, first, last}`, where `from` is the commit forked.
   * Each is drawn from row `top`, where it leaves the line `source`.
   */
  lines = [];
  byHash = new Map();
  /** The server's last answer: status, head, branch, branches, tags, graph and run. */
  now = null;
  #stop = new AbortController();
  #shape = null;

  constructor(name, onChange, onError) {
    this.name = name;
    this.#follow(onChange, onError);
  }

  call = (path, options) => callThread(this.name, path, { signal: this.#stop.signal, ...options });

  close = () => this.#stop.abort();

  /** The graph's nodes and edges. One that cannot be drawn is empty, and does not hide the steps. */
  shape = async () =>
    (this.#shape ??= await this.call("graph").catch(() => null)) ?? { nodes: [], edges: [] };

  async #follow(onChange, onError) {
    let query = {};
    while (!this.#stop.signal.aborted) {
      try {
        const { commits, reset, ...now } = await this.call("tree", { query });
        const changed = now.cursor !== query.after;
        this.now = now;
        this.commits = reset ? commits : this.commits.concat(commits);
        query = { after: now.cursor, wait: 25 };
        if (reset || commits.length) this.#layOut();
        if (reset || (commits.length && this.#shape?.observed)) this.#shape = null; // It grows with the thread.
        if (changed) onChange();
        await pause(100);
      } catch (error) {
        if (this.#stop.signal.aborted) return;
        query = {};
        onError(error);
        await pause(2000);
      }
    }
  }

  #layOut() {
    this.byHash = new Map(this.commits.map((commit) => [commit.hash, commit]));
    const byId = new Map(this.commits.map((commit) => [commit.id, commit]));
    this.lines = [];
    this.commits.forEach((commit, row) => {
      commit.row = row;
      const parent = commit.ns ? byId.get(commit.within) : this.byHash.get(commit.parent);
      if (commit.ns) commit.line = parent?.line;
      else if (parent && parent.line.last === parent) (commit.line = parent.line).last = commit;
      else
        this.lines.push(
          (commit.line = { from: parent, first: commit, last: commit, colour: this.lines.length % 6 }),
        );
    });
    this.#assignLanes();
  }

  /** Forks of one commit leave from the newest one's line, so that any number of them need two lanes. */
  #assignLanes() {
    const newest = new Map(this.lines.map((line) => [line.from, line]));
    for (const line of this.lines) {
      const { from, first } = line;
      const isDirect = newest.get(from) === line || first.row === from?.row + 1;
      line.source = from && (isDirect ? from.line : newest.get(from));
      line.top = !from ? first.row : isDirect ? from.row : first.row - 1;
    }
    const takenUntil = [];
    for (const line of this.lines.toSorted((a, b) => a.top - b.top)) {
      const free = takenUntil.findIndex((row) => row <= line.top);
      line.lane = free >= 0 ? free : Math.min(takenUntil.length, MAX_LANES - 1);
      takenUntil[line.lane] = Math.max(takenUntil[line.lane] ?? 0, line.last.row);
    }
    this.lanes = takenUntil.length;
  }

  /** The commit that a hash or branch names; the head if there is no name. */
  find = (name) =>
    this.byHash.get(
      name ? (Object.hasOwn(this.now.branches, name) ? this.now.branches[name] : name) : this.now.head,
    );

  /** The branch that a commit was made on. */
  branchOf(commit) {
    const tip = commit.line?.last.hash;
    return Object.keys(this.now.branches).find((name) => this.now.branches[name] === tip);
  }

  /** The step of the main graph that a commit belongs to. */
  outermost = (commit) => (commit.ns && this.commits.find((other) => other.id === commit.within)) || commit;

  /** Whether anything has been run or edited from this commit. */
  hasFuture = (commit) => this.commits.some((other) => other.parent === commit.hash);
}
