// Clusters by releases. The whole grid is one tab stop, and the arrow keys move within it.
import { $, draw, groupBy, make } from "./dom.js";
import { SIGNS, isIll, keyOf, rank, reasonOf, releaseOf } from "./words.js";

const FEW = 6; // releases, for which each cell has room for a version
const MARGIN_PX = 8;
const MOVES = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

let tabStop = "";

function worstFirst(rows, nameOf) {
  const worst = [...groupBy(rows, nameOf)].map(([name, group]) => [Math.min(...group.map(rank)), name]);
  return worst.sort((a, b) => a[0] - b[0] || a[1].localeCompare(b[1], "en", { numeric: true })).map(([, name]) => name);
}

export function drawGrid(status, rows, selected, filter) {
  const byKey = new Map(rows.map((row) => [keyOf(row), row]));
  const releases = worstFirst(rows, releaseOf);
  const clusters = worstFirst(rows, (row) => row.cluster);
  const first = releases.map((name) => `${clusters[0]}/${name}`);
  tabStop = [tabStop, selected, ...first].find((key) => byKey.has(key));

  const cell = (key) => {
    const row = byKey.get(key);
    if (!row) return make("td", { "data-id": key });
    const title = `${key}: ${row.state}${row.health === "unhealthy" ? ", unhealthy" : ""}${row.pause ? ", paused" : ""}${row.reason ? `, ${reasonOf(row)}` : ""}`;
    const state = row.pause && row.state === "synced" ? "suspended" : row.state;
    const attributes = {
      class: state + (isIll(row) ? " ill" : ""), title, "aria-label": title, "aria-pressed": String(key === selected),
      "data-key": key, tabindex: key === tabStop ? 0 : -1,
    };
    const version = releases.length <= FEW && row.chartVersion ? ` ${row.chartVersion}` : "";
    const sign = isIll(row) ? "♥" : SIGNS[state];
    return make("td", { "data-id": key }, make("button", attributes, sign + version));
  };
  const line = (name, ...cells) => make("tr", { "data-id": name }, make("th", { scope: "row" }, make("span", {}, name)), ...cells);
  const note = (text, state) => make("td", { class: `note ${state}`, colspan: Math.max(releases.length, 1) }, text);
  const body = [
    ...status.unreadableClusters.filter((file) => filter.fits(file)).map((file) => line(file, note("cannot be read", "failed"))),
    ...clusters.map((cluster) => line(cluster, releases.map((name) => cell(`${cluster}/${name}`)))),
  ];
  const nothing = !status.commit ? "The fleet is not loaded." : status.releases.length ? "Nothing matches the filter." : "No releases.";
  const heading = releases.map((name) => make("th", { scope: "col" }, make("span", {}, name)));
  $("grid").className = releases.length <= FEW ? "few" : "";
  draw($("grid"), make("thead", {}, make("tr", {}, make("th", {}), heading)), make("tbody", {}, body.length ? body : line(nothing)));
}

function neighbour(button, [down, right]) {
  const cell = button.parentElement;
  let [row, column] = [cell.parentElement.rowIndex, cell.cellIndex];
  for (;;) {
    [row, column] = [row + down, column + right];
    const next = $("grid").rows[row]?.cells[column];
    if (!next || next.querySelector("button")) return next?.querySelector("button");
  }
}

/** The headings stay in place, so a browser takes a cell that is under them for visible. */
function reveal(button) {
  const corner = $("grid").rows[0].cells[0];
  $("grid").parentElement.style.scrollPadding = `${corner.offsetHeight + MARGIN_PX}px ${MARGIN_PX}px ${MARGIN_PX}px ${corner.offsetWidth + MARGIN_PX}px`;
  button.scrollIntoView({ block: "nearest", inline: "nearest" });
}

$("grid").addEventListener("keydown", (event) => {
  if (!event.target.dataset.key || event.altKey || event.metaKey) return;
  const inRow = [...event.target.closest("tr").querySelectorAll("button")];
  const ends = { Home: inRow[0], End: inRow.at(-1) };
  if (!(event.key in MOVES || event.key in ends)) return;
  event.preventDefault();
  (ends[event.key] ?? neighbour(event.target, MOVES[event.key]))?.focus({ preventScroll: true });
});

$("grid").addEventListener("focusin", (event) => {
  if (!event.target.dataset.key) return;
  $("grid").querySelector('[tabindex="0"]')?.setAttribute("tabindex", -1);
  event.target.setAttribute("tabindex", 0);
  tabStop = event.target.dataset.key;
  if (event.target.matches(":focus-visible")) reveal(event.target);
});
