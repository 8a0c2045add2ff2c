// What is no problem in itself: people's controls, the rollouts, the gates, and the clusters that hubs list.
import { commandToResume } from "./commands.js";
import { $, draw, fold, groupBy, make } from "./dom.js";
import { badge, count, labelText, link, rank, releaseOf, runsText, sentence, when } from "./words.js";

function drawList(section, list, items) {
  draw($(list), items);
  $(section).hidden = !items.length;
}

/** Those that one person gave for one reason fold into a line, which says only what is true of each. */
export function drawControls(status, filter) {
  const given = status.controls.filter((one) => filter.fits(`${one.cluster}/${one.release} ${one.message}`, one.cluster));
  const name = (one) => `${one.cluster}/${one.release}${one.resumed.length ? ` (but for ${one.resumed.join(", ")})` : ""}`;
  const line = (one) => [make("b", {}, name(one)), `: ${sentence(one.message)}`];
  const items = [...groupBy(given, (one) => `${one.kind} ${one.by} ${one.reason}`)].map(([id, alike]) => {
    const [first] = alike;
    const many = [make("b", {}, `${name(first)} and ${alike.length - 1} more`), `: by ${first.by}`, first.reason && `: "${first.reason}"`];
    const item = fold(id, [badge("suspended", first.kind), " ", ...(alike.length > 1 ? many : line(first))], alike.map(line));
    item.append(...commandToResume(status, alike));
    return item;
  });
  drawList("ordered", "controls", items);
}

export function drawRollouts(status, rows) {
  const releases = new Set(rows.map(releaseOf));
  const rollouts = status.rollouts.filter((one) => releases.has(releaseOf(one))).sort((a, b) => rank(a) - rank(b));
  const progress = (one) => ` wave ${one.wave} of ${one.waves}, ${one.done} of ${one.total} clusters done`;
  // Any other reason is among the problems already.
  const why = (one) => (one.state === "waiting" ? sentence(one.reason) : `${one.state} on ${one.cluster}`);
  const wave = (one) => `wave ${one.wave} ${runsText(one)}`;
  const candidates = (one) => make("div", { class: "faint" }, one.candidates.map(wave).join("; "));
  const line = (one) => [link(one, releaseOf(one)), `${progress(one)}; ${why(one)}`, candidates(one)];
  const items = [...groupBy(rollouts, (one) => `${one.state} ${one.code} ${one.wave} ${one.waves}`)].map(([id, alike]) => {
    const [first] = alike;
    const common = alike.every((one) => why(one) === why(first)) ? why(first) : first.code;
    const many = [make("b", {}, count(alike.length, "release")), ` in wave ${first.wave} of ${first.waves}`, common && `; ${common}`];
    return fold(id, [badge(first.state), " ", ...(alike.length > 1 ? many : line(first))], alike.map(line));
  });
  drawList("staged", "rollouts", items);
}

function gateItem(gate) {
  const releases = gate.releases === "*" ? "all releases" : gate.releases;
  const clusters = gate.clusters === "{}" ? "all clusters" : gate.clusters;
  const facts = [
    gate.closed && (gate.opensAt ? `changes wait until ${when(gate.opensAt)}` : "changes wait, with no opening in sight"),
    gate.closesAt && `it closes at ${when(gate.closesAt)}`,
    gate.approve && "each change needs a promotion",
  ];
  const state = gate.closed ? badge("held", "closed") : gate.approve ? badge("unknown", "approval") : badge("synced", "open");
  return make("li", { "data-id": gate.name }, state, " ", make("b", {}, gate.name), `, for ${releases} on ${clusters}: ${facts.filter(Boolean).join("; ")}`);
}

export function drawGates(status) {
  const inForce = status.gates.filter((gate) => gate.closed || gate.closesAt || gate.approve);
  drawList("gated", "gates", inForce.sort((a, b) => b.closed - a.closed).map(gateItem));
}

export function drawDiscovered(status, filter) {
  const clusters = Object.entries(status.clusters).map(([name, cluster]) => ({ name, ...cluster }));
  const shown = clusters.filter((one) => one.origin && filter.fits(`${one.name} ${one.state} ${one.origin}`, one.name));
  const line = (one) => [make("b", {}, one.name), ` from ${one.origin} `, make("span", { class: "faint" }, labelText(one))];
  const items = [...groupBy(shown, (one) => one.state)].map(([state, alike]) => {
    const summary = alike.length > 1 ? [make("b", {}, count(alike.length, "cluster"))] : line(alike[0]);
    return fold(state, [badge(state === "provisioning" ? "progressing" : "unknown", state), " ", ...summary], alike.map(line));
  });
  drawList("discovered", "clusters", items);
}
