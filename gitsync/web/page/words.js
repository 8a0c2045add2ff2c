// How states, releases, commits and times are written.
import { make } from "./dom.js";

// Worst first. Each state has a sign as well as a colour.
export const SIGNS = {
  failed: "✕", unknown: "?", held: "!", conflict: "≠", suspended: "‖",
  waiting: "…", progressing: "↻", drifted: "~", synced: "✓",
};
export const STATES = Object.keys(SIGNS);
export const HEALTHS = {
  unhealthy: { colour: "failed", sign: "♥", word: "unhealthy" },
  unknown: { colour: "unknown", sign: "?", word: "not known" },
  progressing: { colour: "progressing", sign: "↻", word: "starting" },
  healthy: { colour: "synced", sign: "♥", word: "healthy" },
};
export const TIMESTAMP = /\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ/g;

const TIME = new Intl.DateTimeFormat("en-GB", {
  day: "numeric", month: "short", hour: "2-digit", minute: "2-digit", second: "2-digit", timeZoneName: "short",
});

export const releaseOf = (row) => `${row.namespace}/${row.name}`;
export const keyOf = (row) => `${row.cluster}/${releaseOf(row)}`;
export const isIll = (row) => row.health === "unhealthy" && row.state !== "failed";
export const isStartingBadly = (row) => row.state === "progressing" && row.health === "progressing" && Boolean(row.why);
const hasFailed = (row) => row.state === "failed" || row.code === "retries-exhausted";
export const rank = (row) => (hasFailed(row) ? 0 : isIll(row) ? 0.5 : isStartingBadly(row) ? 0.7 : STATES.indexOf(row.state));
export const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
export const badge = (state, text = state) => make("span", { class: `badge ${state}` }, text);
export const labelText = (cluster) => Object.entries(cluster?.labels ?? {}).map((pair) => pair.join("=")).join(", ");
export const link = (row, text = keyOf(row)) => make("a", { href: `#${keyOf(row)}`, "data-key": keyOf(row) }, text);
export const when = (time) => TIME.format(new Date(time));

/** After a rollback the reason is about the revision that failed, and the health about the one that runs. */
export function healthBadge({ health, state }) {
  const { colour, word } = HEALTHS[health];
  return badge(colour, health === "unknown" ? "health not known" : `♥ ${state === "failed" ? "what runs is " : ""}${word}`);
}

/** A message with its times as the reader's, like all others. */
export function sentence(text) {
  return (text ?? "").replace(TIMESTAMP, (time) => (Number.isNaN(Date.parse(time)) ? time : when(time)));
}

/** A row's reason, without the approval that has a block of its own. */
export const reasonOf = (row) => sentence(row.allowDelete ? row.reason.split("; to approve, ")[0] : row.reason);

/** Of a wave: the names of the candidates that some of its clusters run, and of those that some wait for. */
export function runsText({ runs, waiting }) {
  const running = runs.map((name) => (waiting.includes(name) ? `${name} (not done yet)` : name));
  const awaited = waiting.filter((name) => !runs.includes(name));
  return `runs ${running.join(", ") || "nothing"}${awaited.length ? `, awaits ${awaited.join(", ")}` : ""}`;
}

export function commitText(commit, subject, author) {
  return commit.slice(0, 7) + (author ? ` “${subject}” by ${author}` : "");
}
