// What there is to copy: commands, each below a sentence on what it will do, and entries for allowDelete.
import { copyable, make } from "./dom.js";

const OVERRIDES = "Fixing or reverting it in Git is the safe way on.";
const PROMOTE_BY_CODE = {
  "needs-promotion": "This approves the change, and it starts here:",
  soak: "This skips the rest of the soak, and the change starts here:",
  queued: "This skips the version that the wave is finishing, and the newer one starts here:",
  "window-closed": "This deploys the change although the window is closed:",
  "rollout-stopped": `${OVERRIDES} This overrides the failure or the stop, and deploys the same change here:`,
  "check-failed": `${OVERRIDES} This overrides the failed check, and deploys the same change here:`,
  unhealthy: `${OVERRIDES} This overrides the illness in the earlier wave, and deploys the same change here:`,
  "older-commit": "This accepts the older or rewritten history, and lets the change delete what it drops:",
  "adoption-differs": "This adopts the release although that changes what is running, passwords included:",
};

const quoted = (word) => `'${word.replaceAll("'", "'\\''")}'`;

function offer(status, what, command) {
  return [make("p", { class: "does" }, what), copyable(`${command} ${status.repoFlags}`)];
}

function whatItDoes(row) {
  const verb = row.command.split(" ")[1];
  if (verb === "promote") return (row.command.includes(" WHY ") ? "Put your reason in place of WHY. " : "") + PROMOTE_BY_CODE[row.code];
  if (verb === "resume") return "This ends its pause or rollback. It then gets whatever Git wants by now, and may lose edits made by hand:";
  if (row.state === "drifted") return "This upgrades it once more, which puts its objects back and runs its hooks:";
  return "Fix or revert it in Git. If the cause was elsewhere and is gone, this tries the same change again at once:";
}

export function commandsFor(status, row) {
  return [
    ...(row.why ? offer(status, "This shows its pods, events and last log lines, with your own rights. It changes nothing:", row.why) : []),
    ...(row.command ? offer(status, whatItDoes(row), row.command) : []),
  ];
}

/** For pauses and rollbacks; the other controls end by themselves. */
export function commandToResume(status, controls) {
  if (!["pause", "rollback"].includes(controls[0].kind)) return [];
  const filters = controls.map((one) => quoted(`${one.cluster}/${one.release}`));
  const what = "This ends every pause and rollback of those releases. They then get whatever Git wants by now:";
  return offer(status, what, `gitsync resume ${[...new Set(filters)].join(" ")}`);
}

/** With the entries that fleet.yaml has already, so that it is right as a whole. */
export function approvalBlock(status, rows) {
  const entries = rows.map((row) => row.allowDelete).filter(Boolean);
  if (!entries.length) return [];
  const what = entries.length === 1 ? "this hold" : `these ${entries.length} holds`;
  const how = `To approve ${what}, deletions included, commit this in fleet.yaml, in place of any allowDelete that it has:`;
  const lines = [...new Set([...status.allowDelete, ...entries])].map((entry) => `  - ${entry}\n`);
  return [make("p", { class: "does" }, how), copyable(`allowDelete:\n${lines.join("")}`)];
}
