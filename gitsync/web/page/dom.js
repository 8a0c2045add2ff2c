// Makes and updates elements. Everything from the fleet is added as text nodes, never as HTML.

export const $ = (id) => document.getElementById(id);

/** An attribute or a child that is null, undefined or false is left out. */
export function make(tag, attributes, ...children) {
  const isGiven = (value) => value !== null && value !== undefined && value !== false;
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) if (isGiven(value)) element.setAttribute(name, value);
  element.append(...children.flat().filter((child) => isGiven(child) && child !== ""));
  return element;
}

/** Gives an element these children. Only what differs is touched, so selection, focus and open folds stay. */
export function draw(element, ...children) {
  update(element, [...make("div", {}, ...children).childNodes]);
}

function update(parent, wanted) {
  const nameOf = (node) => `${node.nodeName} ${node.dataset?.id ?? ""}`;
  const spare = groupBy([...parent.childNodes], nameOf);
  const nodes = wanted.map((node) => {
    const old = spare.get(nameOf(node))?.shift();
    if (old && !old.isEqualNode(node)) makeLike(old, node);
    return old ?? node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  nodes.forEach((node, place) => {
    if (parent.childNodes[place] !== node) parent.insertBefore(node, parent.childNodes[place] ?? null);
  });
}

function makeLike(old, node) {
  if (old.nodeType === Node.TEXT_NODE) {
    old.data = node.data;
    return;
  }
  for (const name of old.getAttributeNames()) if (name !== "open" && !node.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of node.attributes) if (name !== "open") old.setAttribute(name, value);
  update(old, [...node.childNodes]);
}

export function groupBy(items, nameOf) {
  const groups = new Map();
  for (const item of items) {
    const name = nameOf(item);
    if (!groups.has(name)) groups.set(name, []);
    groups.get(name).push(item);
  }
  return groups;
}

/** One item, or for several a summary that opens on them. */
export function fold(id, summary, members) {
  if (members.length < 2) return make("li", { "data-id": id }, summary);
  const list = make("ul", {}, members.map((member) => make("li", {}, member)));
  return make("li", { "data-id": id }, make("details", {}, make("summary", {}, summary), list));
}

/** Text that is meant to be pasted, with a button that copies it. */
export function copyable(text) {
  return make("div", { class: "copyable" }, make("pre", {}, text), make("button", { "data-copy": "" }, "Copy"));
}

export function copyBeside(button) {
  getSelection().selectAllChildren(button.previousElementSibling);
  // The newer clipboard API is missing on a page without TLS.
  button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
}
