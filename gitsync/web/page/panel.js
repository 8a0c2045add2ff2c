// The chosen release: its health, why it is in its state, its cure, and what each wave runs of it.
import { approvalBlock, commandsFor } from "./commands.js";
import { $, draw, groupBy, make } from "./dom.js";
import { drawPast } from "./past.js";
import { badge, commitText, healthBadge, isIll, keyOf, labelText, link, rank, reasonOf, releaseOf, runsText, sentence, when } from "./words.js";

const MOST_EVENTS = 40;

function whyNotFound(status, selected) {
  const parts = selected.split("/");
  if (!status.commit) return "The fleet is not loaded.";
  if (parts.length !== 3) return "This link names no release. One that does ends in #cluster/namespace/name.";
  if (status.releases.some((row) => row.cluster === parts[0])) return `No profile wants such a release on ${parts[0]}. It may have been uninstalled.`;
  if (Object.hasOwn(status.clusters, parts[0])) return `This gitsync has no release on ${parts[0]}. Another shard may look after it.`;
  return `The fleet has no cluster “${parts[0]}”${status.unreadableClusters.length ? " in the files that can be read" : ""}.`;
}

function verdict(status, row) {
  if (row.reason) return reasonOf(row);
  const commit = status.commit.slice(0, 7);
  if (status.unloadable) return `Equal to ${commit}. The newer commit ${status.unloadable.slice(0, 7)} cannot be read.`;
  return status.sources.some((source) => source.stale) ? `Equal to ${commit}, as it was last fetched.` : "Equal to Git.";
}

const distinct = (rows, partsOf) => [...new Set(rows.flatMap(partsOf).filter(Boolean))];

/** What each wave runs of the release, also while no rollout is under way. */
function waves(status, row) {
  const members = status.releases.filter((one) => one.wave && releaseOf(one) === releaseOf(row) && one.profile === row.profile);
  const byWave = [...groupBy(members, (one) => one.wave)].sort(([a], [b]) => a - b);
  const items = byWave.map(([wave, rows]) => {
    const worst = rows.reduce((found, one) => (rank(one) < rank(found) ? one : found));
    const runs = distinct(rows, (one) => one.candidate);
    const named = ({ candidate, passed }) => candidate + (passed && wave > 1 && !runs.includes(candidate) ? " (passed)" : "");
    const states = [...groupBy(rows, (one) => (isIll(one) ? "unhealthy" : one.state))].map(([state, alike]) => `${alike.length} ${state}`);
    return make("li", { "data-id": wave },
      worst === row ? make("b", {}, `Wave ${wave}`) : link(worst, `Wave ${wave}`),
      ` ${runsText({ runs, waiting: distinct(rows, (one) => one.waiting.map(named)) })}`,
      make("div", { class: "faint" }, [distinct(rows, (one) => one.images).join(", "), states.join(", ")].filter(Boolean).join(" · ")));
  });
  return row.wave && make("ul", { id: "waves" }, items);
}

function facts(status, row) {
  const cluster = status.clusters[row.cluster];
  const listed = Object.entries({
    Runs: [row.revision && `revision ${row.revision}`, row.chartVersion && `chart ${row.chartVersion}`].filter(Boolean).join(", "),
    Images: row.images.map((image) => make("div", {}, image)),
    Candidate: row.candidate && row.candidate + (row.follows ? `, on its way to ${row.follows}` : ""),
    Waiting: !row.wave && row.waiting.map((one) => one.candidate + (one.passed ? " (passed)" : "")).join(", "),
    "Wanted by": row.wantedCommit && commitText(row.wantedCommit, row.wantedSubject, row.wantedAuthor),
    Profile: row.profile && row.profile + (row.wave ? `, wave ${row.wave}` : ""),
    Tenant: row.tenant,
    Cluster: [labelText(cluster), cluster?.origin && `from ${cluster.origin}`].filter(Boolean).join("; "),
    "Objects checked": row.checkedAt ? when(row.checkedAt) : "not yet",
  }).filter(([, content]) => content?.length);
  return make("dl", {}, listed.flatMap(([name, content]) => [make("dt", {}, name), make("dd", {}, content)]));
}

function details(status, row) {
  const isNews = (text) => text && !row.reason?.includes(text);
  return [
    make("p", {}, healthBadge(row), " ", badge(row.state), " ", row.pause && badge("suspended", "paused"), " ", make("code", {}, row.code)),
    isNews(row.healthReason) && make("p", { id: "cause" }, sentence(row.healthReason)),
    make("p", {}, verdict(status, row)),
    isNews(row.pause) && make("p", {}, `It is ${sentence(row.pause)}. No push reaches it meanwhile.`),
    ...approvalBlock(status, [row]),
    ...commandsFor(status, row),
    facts(status, row),
    waves(status, row),
  ];
}

export function drawPanel(status, selected, filter) {
  const row = status.releases.find((candidate) => keyOf(candidate) === selected);
  const title = make("h2", { id: "chosen", tabindex: -1 }, selected);
  const close = make("button", { "data-close": "", "aria-label": "Close" }, "✕");
  const body = row ? details(status, row) : [make("p", { role: "alert" }, whyNotFound(status, selected))];
  const hint = make("span", { class: "faint" }, "Choose a cell to see why it is in its state.");
  draw($("detail"), selected ? [make("div", { class: "title" }, title, close), ...body] : hint);
  document.body.classList.toggle("chosen", Boolean(selected));
  drawPast(status, selected, row);

  const belongs = (event) => (selected ? keyOf(event) === selected : filter.fits(`${keyOf(event)} ${event.result ?? ""}`, event.cluster));
  const events = status.events.filter(belongs).slice(0, MOST_EVENTS).map((event) => make(
    "li", { "data-id": `${event.time} ${keyOf(event)} ${event.code}` },
    make("b", {}, `${event.action} ${event.result ?? ""} `), !selected && make("span", {}, keyOf(event)),
    make("div", {}, sentence(event.reason)),
    make("div", { class: "faint" }, `${when(event.time)} · `,
      commitText(event.wantedCommit ?? event.commit, event.wantedSubject, event.wantedAuthor))));
  draw($("events-title"), selected ? "Its recent events" : "Recent events");
  draw($("events"), events.length ? events : make("li", { class: "faint" }, "None."));
}
