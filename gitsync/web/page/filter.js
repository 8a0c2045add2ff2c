// Says what fits the words in the filter. Each of them must.
import { STATES, keyOf } from "./words.js";

const WHOLE_WORDS = [...STATES, "healthy", "unhealthy", "paused"];

function has(text, labels, word) {
  if (/=./.test(word)) return labels.includes(word);
  return WHOLE_WORDS.includes(word) ? text.split(/[\s/]/).includes(word) : `${text} ${labels.join(" ")}`.includes(word);
}

export function filterOf(typed, status) {
  const words = typed.toLowerCase().split(/\s+/).filter(Boolean);
  const labelsOf = (cluster) => Object.entries(status.clusters[cluster]?.labels ?? {}).map((pair) => pair.join("=").toLowerCase());
  const fits = (text, cluster) => words.every((word) => has(text.toLowerCase(), labelsOf(cluster), word));
  // The other two healths have the names of states.
  const healthOf = (row) => (STATES.includes(row.health) ? "" : row.health);
  // The code `unhealthy` is about an earlier wave.
  const codeOf = (row) => (row.code === "unhealthy" ? "" : row.code);
  const textOf = (row) => [keyOf(row), row.state, codeOf(row), row.profile, healthOf(row), row.pause && "paused", row.candidate, ...row.images];
  return { fits, fitsRow: (row) => fits(textOf(row).join(" "), row.cluster) };
}
