// Everything from the fleet is added as text nodes, never as HTML.
"use strict";

// Worst first. Each state has a sign as well as a colour.
const SIGNS = {
  failed: "✕", unknown: "?", held: "!", conflict: "≠", suspended: "‖",
  waiting: "…", progressing: "↻", drifted: "~", synced: "✓",
};
const STATES = Object.keys(SIGNS);
const CALM = ["waiting", "progressing", "synced"];
const REFRESH_MS = 2000;

let status = null;
let shown = "";
let selected = decodeURIComponent(location.hash.slice(1));

const $ = (id) => document.getElementById(id);
const releaseOf = (row) => `${row.namespace}/${row.name}`;
const keyOf = (row) => `${row.cluster}/${releaseOf(row)}`;
const rank = (row) => STATES.indexOf(row.state);
const badge = (state, text = state) => make("span", { className: `badge ${state}` }, text);
const clock = (time) => make("time", { title: time }, new Date(time).toLocaleTimeString());

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter((child) => child !== null));
  return element;
}

function groupBy(rows, name) {
  const groups = new Map();
  for (const row of rows) {
    if (!groups.has(name(row))) groups.set(name(row), []);
    groups.get(name(row)).push(row);
  }
  return groups;
}

function worstFirst(rows, name) {
  const worst = [...groupBy(rows, name)].map(([key, group]) => [Math.min(...group.map(rank)), key]);
  return worst.sort((a, b) => a[0] - b[0] || a[1].localeCompare(b[1], "en", { numeric: true })).map((pair) => pair[1]);
}

function opener(row, properties, text) {
  const button = make("button", properties, text);
  button.dataset.key = keyOf(row);
  return button;
}

function drawProblems() {
  const errors = status.errors.map((error) => {
    const place = [error.file, error.line].filter(Boolean).join(":");
    return make("li", {}, badge("failed", "error"), " ", place && make("code", {}, `${place} `), error.message);
  });
  // A cluster that cannot be seen is among the errors already.
  const stuck = status.releases.filter((row) => !CALM.includes(row.state) && row.state !== "unknown");
  stuck.sort((a, b) => rank(a) - rank(b));
  const alike = groupBy(stuck, (row) => `${releaseOf(row)} ${row.code} ${row.reason.replaceAll(row.cluster, "")}`);
  const items = [...alike.values()].map(([row, ...others]) =>
    make("li", {}, badge(row.state), " ", opener(row, { className: "link" }, keyOf(row)),
      others.length ? ` and ${others.length} more` : "", `: ${row.reason}`));
  const ill = status.releases.filter((row) => row.health === "unhealthy" && row.state !== "failed");
  for (const [row, ...others] of groupBy(ill, (row) => `${releaseOf(row)} ${row.healthReason}`).values()) {
    items.push(make("li", {}, badge("failed", row.health), " ", opener(row, { className: "link" }, keyOf(row)),
      others.length ? ` and ${others.length} more` : "", `: ${row.healthReason}`));
  }
  $("problems").replaceChildren(...errors, ...items);
  $("attention").hidden = !errors.length && !items.length;
}

function drawRollouts() {
  // Any other reason is among the problems already.
  const why = (rollout) => rollout.state === "waiting" ? rollout.reason : `${rollout.state} on ${rollout.cluster}`;
  $("rollouts").replaceChildren(...status.rollouts.map((rollout) =>
    make("li", {}, badge(rollout.state), " ", opener(rollout, { className: "link" }, releaseOf(rollout)),
      ` wave ${rollout.wave} of ${rollout.waves}, ${rollout.done} of ${rollout.total} clusters done; ${why(rollout)}`)));
  $("staged").hidden = !status.rollouts.length;
}

function drawGrid() {
  const words = $("filter").value.toLowerCase().split(/\s+/);
  const rows = status.releases.filter((row) => words.every((word) => `${keyOf(row)} ${row.state}`.includes(word)));
  const byKey = new Map(rows.map((row) => [keyOf(row), row]));
  const releases = worstFirst(rows, releaseOf);
  const few = releases.length <= 6;
  const cell = (row) => {
    if (!row) return make("td", {});
    const title = `${keyOf(row)}: ${row.state}${row.reason ? `, ${row.reason}` : ""}`;
    const text = few ? `${SIGNS[row.state]} ${row.chartVersion ?? ""}` : SIGNS[row.state];
    const pressed = String(keyOf(row) === selected);
    return make("td", {}, opener(row, { className: row.state, title, ariaLabel: title, ariaPressed: pressed }, text));
  };
  const heading = releases.map((name) => make("th", { scope: "col" }, make("span", {}, name)));
  const body = worstFirst(rows, (row) => row.cluster).map((cluster) =>
    make("tr", {}, make("th", { scope: "row" }, cluster), ...releases.map((name) => cell(byKey.get(`${cluster}/${name}`)))));
  const nothing = status.commit ? "No releases." : "The fleet is not loaded yet.";
  $("grid").className = few ? "few" : "";
  $("grid").replaceChildren(
    make("thead", {}, make("tr", {}, make("th", {}), ...heading)),
    make("tbody", {}, ...(body.length ? body : [make("tr", {}, make("th", {}, nothing))])));
}

function drawDetail() {
  const row = status.releases.find((candidate) => keyOf(candidate) === selected);
  const facts = row && [
    row.profile && `profile ${row.profile}`, row.chartVersion && `chart ${row.chartVersion}`,
    row.revision && `revision ${row.revision}`, row.commit && `from ${row.commit.slice(0, 7)}`, row.wave && `wave ${row.wave}`,
    row.health !== "unknown" && [row.health, row.healthReason].filter(Boolean).join(": "),
  ].filter(Boolean).join(" · ");
  $("detail").replaceChildren(...(row
    ? [make("h2", {}, selected), badge(row.state), " ", make("code", {}, row.code ?? ""),
      make("p", {}, row.reason ?? "Equal to Git."), make("p", { className: "faint" }, facts)]
    : [make("span", { className: "faint" }, "Choose a cell to see why it is in its state.")]));
  const events = status.events.filter((event) => !row || keyOf(event) === selected).slice(0, 40);
  $("events-title").textContent = row ? "Its recent events" : "Recent events";
  $("events").replaceChildren(...events.map((event) =>
    make("li", {}, clock(event.time), " ", make("b", {}, `${event.action} ${event.result ?? ""}`),
      row ? "" : ` ${keyOf(event)}`, make("div", { className: "faint" }, event.reason))));
  if (!events.length) $("events").append(make("li", { className: "faint" }, "None since this gitsync started."));
}

function draw() {
  if (!status) return;
  const focused = document.activeElement.dataset.key;
  const counts = groupBy(status.releases, (row) => row.state);
  $("fleet").textContent = status.fleet ?? "";
  $("commit").textContent = (status.commit?.slice(0, 7) ?? "") + (status.sources.some((s) => s.stale) ? " (stale)" : "");
  $("totals").replaceChildren(...STATES.filter((state) => counts.has(state)).map((state) =>
    make("li", {}, badge(state, `${SIGNS[state]} ${counts.get(state).length} ${state}`))));
  drawProblems();
  drawRollouts();
  drawGrid();
  drawDetail();
  if (focused) $("grid").querySelector(`[data-key="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
}

async function refresh() {
  try {
    // Not relative to the document, whose address may hold the token.
    const address = new URL("api/v1/status", location.origin + location.pathname);
    const response = await fetch(address, { signal: AbortSignal.timeout(10000) });
    if (!response.ok) throw new Error((await response.text()).trim());
    status = await response.json();
    $("offline").hidden = true;
    const content = JSON.stringify({ ...status, sources: status.sources.map((source) => source.stale) });
    if (content !== shown) draw();
    shown = content;
  } catch (error) {
    $("offline").textContent = `gitsync does not answer, so what you see may be out of date (${error.message}).`;
    $("offline").hidden = false;
  }
  setTimeout(refresh, document.hidden ? 10 * REFRESH_MS : REFRESH_MS);
}

document.addEventListener("click", (event) => {
  const key = event.target.dataset.key;
  if (!key) return;
  selected = key === selected ? "" : key;
  location.replace(`#${selected}`);
  draw();
});
$("filter").addEventListener("input", draw);
refresh();
