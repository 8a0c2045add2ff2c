// Reads the status every few seconds, and keeps the page and its address in step.
import { chosenKey, filterText, goTo, noteFilter } from "./address.js";
import { Refused, read } from "./api.js";
import { $, copyBeside, draw } from "./dom.js";
import { filterOf } from "./filter.js";
import { drawGrid } from "./grid.js";
import { drawHeader, drawTitle } from "./header.js";
import { drawControls, drawDiscovered, drawGates, drawRollouts } from "./lists.js";
import { drawPanel } from "./panel.js";
import { drawProblems } from "./problems.js";
import { when } from "./words.js";

const REFRESH_MS = 2000;

let status = null;
let drawn = "";
let answeredAt = null;
let outage = null; // in a few words, while the status cannot be read

function drawAll() {
  if (!status) return;
  const focused = document.activeElement;
  const filter = filterOf($("filter").value, status);
  const rows = status.releases.filter(filter.fitsRow);
  drawHeader(status);
  drawProblems(status, rows, filter);
  drawControls(status, filter);
  drawRollouts(status, rows);
  drawGates(status);
  drawGrid(status, rows, chosenKey(), filter);
  drawDiscovered(status, filter);
  drawPanel(status, chosenKey(), filter);
  if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true }); // it has moved
}

function followAddress() {
  $("filter").value = filterText();
  drawAll();
  $("panel").scrollTop = 0;
}

function show(view) {
  goTo(view);
  followAddress();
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
  drawTitle(status, outage);
  const content = status && JSON.stringify({ ...status, sources: status.sources.map((source) => source.stale) });
  if (status && content !== drawn) drawAll();
  drawn = content;
}

function close() {
  const cell = $("grid").querySelector('[aria-pressed="true"]');
  show({ key: "" });
  cell?.focus({ preventScroll: true });
}

document.addEventListener("click", (event) => {
  const target = event.target.closest("a, button");
  const { key, filter, copy, close: closes } = target?.dataset ?? {};
  if (copy !== undefined) copyBeside(target);
  if (closes !== undefined) close();
  if (!(key || filter) || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  show(key ? { key: key === chosenKey() ? "" : key } : { filter: filter === filterText() ? "" : filter });
});
document.addEventListener("keydown", (event) => event.key === "Escape" && chosenKey() && close());
window.addEventListener("popstate", followAddress);
$("filter").addEventListener("input", () => {
  drawAll();
  noteFilter($("filter").value);
});
followAddress();
refresh();
