// Reads the status every few seconds, and keeps the page and its address in step.
import { $, copyBeside, draw, groupBy, make } from "./dom.js";
import { drawGrid } from "./grid.js";
import { drawPanel } from "./panel.js";
import { drawControls, drawProblems, drawRollouts } from "./problems.js";
import { SIGNS, STATES, badge, count, isIll, keyOf, when } from "./words.js";

const REFRESH_MS = 2000;
const TIMEOUT_MS = 10000;

let status = null;
let drawn = "";
let answeredAt = null;
let outage = null; // in a few words, while the status cannot be read

class Refused extends Error {}

async function read(path) {
  // Not relative to the document, whose address may hold the token.
  const address = new URL(path, location.origin + location.pathname);
  const response = await fetch(address, { headers: { "X-Requested-With": "page" }, signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (response.ok) return response.json();
  const said = `${response.status}: ${(await response.text()).trim().slice(0, 200)}`;
  throw [401, 403].includes(response.status) ? new Refused(said) : new Error(said);
}

function selected() {
  try {
    return decodeURIComponent(location.hash.slice(1));
  } catch {
    return location.hash.slice(1);
  }
}

/** Each word must be in the text, or in a label of its cluster, such as env=prod. */
function currentFilter() {
  const words = $("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
  const labelsOf = (cluster) => Object.entries(status.clusters[cluster]?.labels ?? {}).map((pair) => pair.join("="));
  const has = (text, labels, word) => (/=./.test(word) ? labels.includes(word) : `${text} ${labels.join(" ")}`.includes(word));
  return {
    fits: (text, cluster) => words.every((word) => has(text.toLowerCase(), labelsOf(cluster).map((one) => one.toLowerCase()), word)),
  };
}

function totals() {
  const byState = groupBy(status.releases, (row) => row.state);
  const ill = status.releases.filter(isIll).length;
  const errors = status.errors.length;
  const stateTotal = (state) => ({ state, sign: SIGNS[state], text: `${byState.get(state).length} ${state}` });
  return [
    ...(errors ? [{ state: "failed", sign: SIGNS.failed, text: count(errors, "error") }] : []),
    ...(ill ? [{ state: "failed", sign: "♥", text: `${ill} unhealthy` }] : []),
    ...STATES.filter((state) => byState.has(state)).map(stateTotal),
  ];
}

function drawTitle() {
  const worst = status ? totals().filter((total) => total.state !== "synced").slice(0, 2) : [];
  document.title = [outage ?? worst.map((total) => total.text).join(", "), status?.fleet, "gitsync"].filter(Boolean).join(" · ");
}

function drawHeader() {
  const stale = status.sources.some((source) => source.stale) ? " (stale)" : "";
  const remark = status.unloadable ? `; the newer ${status.unloadable.slice(0, 7)} cannot be read` : stale;
  draw($("fleet"), status.fleet);
  draw($("commit"), status.commit && `at ${status.commit.slice(0, 7)}${remark}`);
  // What is in sync with a commit that is not the newest is nothing to be green about.
  const colour = (state) => (state === "synced" && status.unloadable ? "unknown" : state);
  draw($("totals"), totals().map(({ state, sign, text }) => make("li", {}, badge(colour(state), `${sign} ${text}`))));
}

function drawAll() {
  if (!status) return;
  const focused = document.activeElement;
  const filter = currentFilter();
  const fits = (row) => filter.fits([keyOf(row), row.state, row.code, row.profile, isIll(row) ? row.health : ""].join(" "), row.cluster);
  const rows = status.releases.filter(fits);
  drawHeader();
  drawProblems(status, rows, filter);
  drawControls(status, filter);
  drawRollouts(status, rows);
  drawGrid(status, rows, selected(), filter);
  drawPanel(status, selected(), filter, read);
  if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true }); // it has moved
}

function showSelected() {
  drawAll();
  $("panel").scrollTop = 0;
}

function select(key) {
  const { scrollX, scrollY } = window;
  location.replace(`#${key}`);
  scrollTo(scrollX, scrollY); // an empty fragment means the top of the page
  showSelected();
}

function noteOutage(error) {
  const since = answeredAt ? ` since ${when(answeredAt)}` : "";
  const what = error instanceof Refused ? "gitsync refuses this page's token" : "gitsync does not answer";
  const cure = error instanceof Refused ? " Reload the page, and sign in." : "";
  outage = `${error instanceof Refused ? "Not signed in" : "No answer"}${since}`;
  draw($("offline"), `${what}${since}, so what you see may be out of date (${error.message}).${cure}`);
}

async function refresh() {
  try {
    status = await read("api/v1/status");
    [answeredAt, outage] = [Date.now(), null];
  } catch (error) {
    noteOutage(error);
  }
  setTimeout(refresh, document.hidden ? 5 * REFRESH_MS : REFRESH_MS);
  $("offline").hidden = !outage;
  document.body.classList.toggle("offline", Boolean(outage));
  drawTitle();
  const content = status && JSON.stringify({ ...status, sources: status.sources.map((source) => source.stale) });
  if (status && content !== drawn) drawAll();
  drawn = content;
}

function close() {
  const cell = $("grid").querySelector('[aria-pressed="true"]');
  select("");
  cell?.focus({ preventScroll: true });
}

document.addEventListener("click", (event) => {
  const { key, copy, close: closes } = event.target.dataset;
  if (copy !== undefined) copyBeside(event.target);
  if (closes !== undefined) close();
  if (!key || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  select(key === selected() ? "" : key);
});
document.addEventListener("keydown", (event) => event.key === "Escape" && selected() && close());
window.addEventListener("hashchange", showSelected);
$("filter").addEventListener("input", drawAll);
refresh();
