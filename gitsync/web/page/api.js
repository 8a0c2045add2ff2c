// Reads the daemon's routes.

const TIMEOUT_MS = 10000;

export class Refused extends Error {}
export class NotHere extends Error {}

export async function read(path) {
  // Not relative to the document, whose address may hold the token.
  const address = new URL(path, location.origin + location.pathname);
  const response = await fetch(address, { headers: { "X-Requested-With": "page" }, signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (response.ok) return response.json();
  const said = `${response.status}: ${(await response.text()).trim().slice(0, 200)}`;
  if (response.status === 404) throw new NotHere(said);
  throw [401, 403].includes(response.status) ? new Refused(said) : new Error(said);
}
