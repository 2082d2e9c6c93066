// Elements. A selector is "tag" or "tag.class". A child is a node, a string (which
// is only ever text), a list of children, or something falsy to leave out.

export function el(selector, attributes, ...children) {
  return create("http://www.w3.org/1999/xhtml", selector, attributes, children);
}

export function svg(selector, attributes, ...children) {
  return create("http://www.w3.org/2000/svg", selector, attributes, children);
}

// name is a key or a shard, as the sidecar escaped it.
export function name(text) {
  return el("code", {}, text);
}

function create(namespace, selector, attributes, children) {
  const [tag, className] = selector.split(".");
  const element = document.createElementNS(namespace, tag);
  if (className) element.setAttribute("class", className);
  for (const [attribute, value] of Object.entries(attributes)) element.setAttribute(attribute, value);
  element.append(...nodes(children));
  return element;
}

export function nodes(children) {
  return children.flat(Infinity).filter(Boolean).map((child) => (child instanceof Node ? child : new Text(child)));
}

// patch gives parent the children that are wanted, reusing those that it has.
export function patch(parent, wanted) {
  const identity = (node) => `${node.nodeName} ${node.id} ${node.dataset?.id}`;
  const spare = [...parent.childNodes];
  const children = wanted.map((fresh) => {
    const at = spare.findIndex((old) => identity(old) === identity(fresh));
    return at < 0 ? fresh : update(spare.splice(at, 1)[0], fresh);
  });
  for (const old of spare) old.remove();

  // Moving a node drops any selection or focus in it, so that one stays and the others go round it.
  const held = children.find((child) => child.contains(document.activeElement)) ?? children.find((child) => child.contains(getSelection().anchorNode));
  children.forEach((child, i) => {
    if (child === held) {
      while (parent.childNodes[i] !== child) parent.childNodes[i].remove();
    } else if (parent.childNodes[i] !== child) {
      parent.insertBefore(child, parent.childNodes[i] ?? null);
    }
  });
}

function update(old, fresh) {
  if (old.isEqualNode(fresh)) return old;
  if (old instanceof Text) {
    old.textContent = fresh.textContent;
    return old;
  }
  if (old.open) fresh.open = true; // which is the reader's choice
  for (const attribute of old.getAttributeNames()) if (!fresh.hasAttribute(attribute)) old.removeAttribute(attribute);
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
  patch(old, [...fresh.childNodes]);
  return old;
}
