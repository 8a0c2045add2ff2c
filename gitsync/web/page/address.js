// The filter and the chosen release are in the page's address, so that a view can be shared and Back undoes a choice.

export function chosenKey() {
  try {
    return decodeURIComponent(location.hash.slice(1));
  } catch {
    return location.hash.slice(1);
  }
}

export const filterText = () => new URLSearchParams(location.search).get("filter") ?? "";

export function addressOf({ key = chosenKey(), filter = filterText() }) {
  const address = new URL(document.URL); // `location` may lack a token that the address has, and the history wants it
  address.search = filter ? new URLSearchParams({ filter }) : "";
  address.hash = key;
  return address;
}

export const goTo = (view) => history.pushState(null, "", addressOf(view));

/** With no entry in the history, since there would be one for each letter. */
export const noteFilter = (filter) => history.replaceState(null, "", addressOf({ filter }));
