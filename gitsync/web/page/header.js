// The top of the page and its title: what is healthy now, and what is as Git wants it. Each total is a filter.
import { addressOf } from "./address.js";
import { $, draw, groupBy, make } from "./dom.js";
import { HEALTHS, SIGNS, STATES, badge, count } from "./words.js";

const total = (colour, sign, text, filter) => ({ colour, sign, text, filter });

function healthTotals(status) {
  const byHealth = groupBy(status.releases, (row) => row.health);
  return Object.entries(HEALTHS).filter(([health]) => byHealth.has(health)).map(([health, { colour, sign, word }]) => (
    total(colour, sign, `${byHealth.get(health).length} ${word}`, STATES.includes(health) ? null : health)));
}

function stateTotals(status) {
  const byState = groupBy(status.releases, (row) => row.state);
  const paused = status.releases.filter((row) => row.pause).length;
  // What is in sync with a commit that is not the newest is nothing to be green about.
  const colourOf = (state) => (state === "synced" && status.unloadable ? "unknown" : state);
  return [
    ...(status.errors.length ? [total("failed", SIGNS.failed, count(status.errors.length, "error"), null)] : []),
    ...STATES.filter((state) => byState.has(state)).map((state) => total(colourOf(state), SIGNS[state], `${byState.get(state).length} ${state}`, state)),
    ...(paused ? [total("suspended", SIGNS.suspended, `${paused} paused`, "paused")] : []),
    ...status.gates.filter((gate) => gate.closed).map((gate) => total("held", SIGNS.suspended, `${gate.name} is closed`, null)),
  ];
}

function item({ colour, sign, text, filter }) {
  const shown = badge(colour, `${sign} ${text}`);
  return make("li", {}, filter ? make("a", { href: addressOf({ filter, key: "" }).search, "data-filter": filter }, shown) : shown);
}

export function drawHeader(status) {
  const stale = status.sources.some((source) => source.stale) ? " (stale)" : "";
  const remark = status.unloadable ? `; the newer ${status.unloadable.slice(0, 7)} cannot be read` : stale;
  draw($("fleet"), status.fleet);
  draw($("commit"), status.commit && `at ${status.commit.slice(0, 7)}${remark}`);
  draw($("health"), healthTotals(status).map(item));
  draw($("totals"), stateTotals(status).map(item));
}

export function drawTitle(status, outage) {
  const totals = status ? [...healthTotals(status).filter((one) => one.filter === "unhealthy"), ...stateTotals(status)] : [];
  const worst = totals.filter((one) => one.filter !== "synced").slice(0, 2).map((one) => one.text);
  document.title = [outage ?? worst.join(", "), status?.fleet, "gitsync"].filter(Boolean).join(" · ");
}
