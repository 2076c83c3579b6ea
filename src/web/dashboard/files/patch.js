// Changes what is shown into what should be, and touches nothing else. Focus, selections, scrolling and clicks live on
// nodes, and would be lost with them.

/** Elements with the same `data-key` are the same thing, wherever they stand. Others are matched by their order. */
const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

export function patchChildren(shown, wanted) {
  const spare = new Map();
  for (const child of shown.childNodes) spare.get(identity(child))?.push(child) ?? spare.set(identity(child), [child]);
  const children = [...wanted.childNodes].map((child) => patch(spare.get(identity(child))?.shift(), child));
  [...spare.values()].flat().forEach((child) => child.remove());
  // Moving a node takes its focus, so the others move around it.
  const isHeld = (child) => [document.activeElement, getSelection().anchorNode].some((node) => child.contains(node));
  let next = shown.firstChild;
  for (const child of children) {
    if (child === next || (child.parentNode === shown && isHeld(child))) next = child.nextSibling;
    else shown.insertBefore(child, next);
  }
}

function patch(shown, wanted) {
  if (!shown || shown.isEqualNode(wanted)) return shown ?? wanted;
  if (shown.nodeType === Node.TEXT_NODE) return patchText(shown, wanted.data);
  for (const name of new Set([...shown.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    // The page's content policy forbids setting that attribute.
    else if (name === "style") shown.style.cssText = value;
    else shown.setAttribute(name, value);
  }
  patchChildren(shown, wanted);
  return shown;
}

/** A selection in the part that stays the same survives this. */
function patchText(shown, text) {
  const old = shown.data, shorter = Math.min(old.length, text.length);
  let start = 0, end = 0;
  while (start < shorter && old[start] === text[start]) start++;
  while (start + end < shorter && old.at(-1 - end) === text.at(-1 - end)) end++;
  shown.replaceData(start, old.length - start - end, text.slice(start, text.length - end));
  return shown;
}
