// The chosen release's revisions and its journal. Each is read again when the release has moved on.
import { NotHere, read } from "./api.js";
import { $, draw, make } from "./dom.js";
import { badge, commitText, sentence, when } from "./words.js";

const AFTER_A_FAULT_MS = 3000;
const JOURNAL_LAG_MS = 15000; // an entry reaches Git some time after its event

const remark = (text) => make("li", { class: "faint" }, text);

/** Keeps a list filled from a route. The result is to be called with a key, and a text that changes when the answer may. */
function follower(list, route, itemsOf, everyMs) {
  let asked = null;
  let timer = null;

  async function ask(question) {
    let items, again = everyMs;
    try {
      items = itemsOf(await read(`api/v1/${route}/${question.key.split("/").map(encodeURIComponent).join("/")}`));
    } catch (error) {
      [items, again] = [remark(`Cannot be read: ${error.message}`), error instanceof NotHere ? null : AFTER_A_FAULT_MS];
    }
    if (asked !== question) return;
    draw($(list), items);
    const askIfSeen = () => (document.hidden ? (timer = setTimeout(askIfSeen, again)) : ask(question));
    if (again) timer = setTimeout(askIfSeen, again);
  }

  return (key, basis) => {
    if (asked?.key === key && asked.basis === basis) return;
    clearTimeout(timer);
    if (asked?.key !== key) draw($(list), key && remark("Reading…"));
    asked = { key, basis };
    if (key) ask(asked);
  };
}

function revisionItem(revision, place) {
  const state = { deployed: "synced", failed: "failed" }[revision.result] ?? "unknown";
  const what = [revision.action, revision.chart].filter(Boolean).join(", ");
  return make("li", { "data-id": revision.revision }, make("details", { open: place === 0 && "" },
    make("summary", {}, make("b", {}, `${revision.revision}`), " ", badge(state, revision.result), ` ${what}`,
      make("div", { class: "faint" }, when(revision.time)),
      revision.commit && make("div", {}, commitText(revision.commit, revision.subject, revision.author))),
    revision.error && make("p", {}, sentence(revision.error)),
    make("pre", {}, revision.lines.join("\n"))));
}

function revisionItems({ releases: [{ revisions }] }) {
  return revisions.length ? revisions.map(revisionItem) : remark("Not installed yet.");
}

function entryItem(entry) {
  const approval = (one) => make("div", {}, `approved${one.commit ? ` in ${one.commit.slice(0, 7)} by ${one.by}` : ""}: ${one.entry}`);
  return make("li", { "data-id": entry.id },
    make("b", {}, entry.headline),
    make("div", {}, sentence(entry.message)),
    (entry.approvals ?? []).map(approval),
    make("div", { class: "faint" }, when(entry.time), entry.commit && ` · ${commitText(entry.commit, entry.subject, entry.by)}`));
}

function entryItems({ entries, older, errors }) {
  return [
    ...errors.slice(0, 3).map((error) => remark(`${error.file}:${error.line}: ${error.message}`)),
    ...(entries.length ? entries.reverse().map(entryItem) : [remark("No entry yet.")]),
    older > 0 && remark(`\`gitsync audit\` has ${older} older ones.`),
  ];
}

const followHistory = follower("history", "log", revisionItems, null);
const followJournal = follower("journal", "journal", entryItems, JOURNAL_LAG_MS);

/** The journal also knows a release that is gone, and so has no row. */
export function drawPast(status, key, row) {
  const [cluster, ...release] = key.split("/");
  const hasEntries = status.hasJournal && release.length === 2 && Object.hasOwn(status.clusters, cluster);
  $("past").hidden = !row;
  $("audit").hidden = !hasEntries;
  followHistory(row ? key : "", row && `${row.revision} ${row.state} ${row.reason}`);
  followJournal(hasEntries ? key : "", "");
}
