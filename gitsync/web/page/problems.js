// What needs attention. Rows that are alike fold into one, worst first.
import { approvalBlock } from "./commands.js";
import { $, draw, fold, groupBy, make } from "./dom.js";
import { TIMESTAMP, badge, commitText, count, healthBadge, isIll, isStartingBadly, keyOf, link, rank, reasonOf, releaseOf, sentence } from "./words.js";

const CALM = ["waiting", "progressing", "synced", "unknown"]; // a cluster that cannot be seen is among the errors
const clusterOf = (error) => /^cluster ([-\w]+): /.exec(error.message)?.[1];
const placeOf = (problem) => [problem.file, problem.line].filter(Boolean).join(":");

/** Names rows by what they have in common. */
function subject(rows) {
  const [releases, clusters] = [releaseOf, (row) => row.cluster].map((name) => new Set(rows.map(name)));
  if (rows.length === 1) return link(rows[0]);
  const what = releases.size === 1 ? releaseOf(rows[0]) : count(releases.size, "release");
  return make("b", {}, `${what} on ${clusters.size === 1 ? rows[0].cluster : count(clusters.size, "cluster")}`);
}

function blame(rows) {
  const [row] = rows;
  if (!row.wantedCommit || rows.some((other) => other.wantedCommit !== row.wantedCommit)) return null;
  return make("div", { class: "faint" }, `Wanted by ${commitText(row.wantedCommit, row.wantedSubject, row.wantedAuthor)}`);
}

function foldedRows(rows, { state, label, reason, isBlamed }) {
  const gist = (row) => (row.allowDelete ? "" : (reason(row) ?? "").replaceAll(row.cluster, "").replace(/pod [-.\w]+|\d+/g, ""));
  const id = (row) => `${label(row)} ${row.code} ${row.health} ${gist(row).replaceAll(releaseOf(row), "")}`;
  return [...groupBy(rows, id)].map(([name, alike]) => {
    const [row] = alike;
    const isCommon = alike.every((one) => reason(one) === reason(row));
    const said = isCommon ? `: ${reason(row)}` : `, such as ${keyOf(row)}: ${reason(row)}`;
    const health = row.state === "failed" ? [healthBadge(row), " "] : [];
    const summary = [badge(state(row), label(row)), " ", ...health, subject(alike), said, isBlamed(row) && blame(alike)];
    const members = alike.map((one) => [link(one), isCommon ? "" : `: ${reason(one)}`]);
    return { rank: rank(row), size: alike.length, item: fold(name, summary, members) };
  });
}

function foldedProblems(problems, level, state, rankOfAll) {
  const gist = (problem) => (clusterOf(problem) ? "cluster" : `${placeOf(problem)} ${problem.message.replace(TIMESTAMP, "")}`);
  const line = (problem) => [problem.file && make("code", {}, `${placeOf(problem)} `), sentence(problem.message)];
  return [...groupBy(problems, gist)].map(([name, alike]) => {
    const many = make("b", {}, `${alike.length} clusters ${level === "error" ? "cannot be seen" : "have a warning"}`);
    const summary = [badge(state, level), " ", ...(alike.length > 1 && name === "cluster" ? [many] : line(alike[0]))];
    return { rank: rankOfAll + (name === "cluster" ? 2 : 0), size: alike.length, item: fold(`${level} ${name}`, summary, alike.map(line)) };
  });
}

export function drawProblems(status, rows, filter) {
  const shown = (problem) => filter.fits(`${placeOf(problem)} ${problem.message}`, clusterOf(problem));
  // The error of a release that cannot be read is its row's reason too.
  const inRows = new Set(status.releases.filter((row) => row.code === "bad-release").map((row) => row.reason));
  const errors = status.errors.filter((error) => !inRows.has(`${placeOf(error)}: ${error.message.replace(/ \(on [^(]*\)$/, "")}`));
  const stuck = rows.filter((row) => !CALM.includes(row.state));
  const stateOf = (row) => row.state;
  const found = [
    ...foldedProblems(errors.filter(shown), "error", "failed", -1),
    ...foldedRows(stuck, { state: stateOf, label: stateOf, reason: reasonOf, isBlamed: (row) => row.state !== "drifted" }),
    ...foldedRows(rows.filter(isIll), {
      state: () => "failed", label: () => "unhealthy", reason: (row) => sentence(row.healthReason), isBlamed: () => false,
    }),
    ...foldedRows(rows.filter(isStartingBadly), { state: () => "held", label: () => "not ready", reason: reasonOf, isBlamed: () => true }),
    ...foldedProblems(status.warnings.filter(shown), "warning", "held", 10),
  ];
  found.sort((a, b) => a.rank - b.rank || b.size - a.size);
  draw($("problems"), found.map((one) => one.item));
  draw($("approvals"), approvalBlock(status, stuck));
  $("attention").hidden = !found.length;
}
