// Keeps what the reader has selected while the text around it is drawn again.

/** `draw` may replace anything inside `element`. The selection is put back by its distance from the text's start. */
export function keepingSelection(element, draw) {
  const selection = getSelection();
  const ends = [
    [selection.anchorNode, selection.anchorOffset],
    [selection.focusNode, selection.focusOffset],
  ];
  if (!ends.some(([node]) => element.contains(node))) return draw();
  const distances = ends.map(([node, offset]) => (element.contains(node) ? distanceTo(element, node, offset) : null));
  draw();
  const [anchor, focus] = ends.map(([node, offset], end) => {
    return node.isConnected ? [node, offset] : placeAt(element, distances[end]);
  });
  if (ends.some(([node]) => !node.isConnected)) selection.setBaseAndExtent(...anchor, ...focus);
}

function distanceTo(element, node, offset) {
  const range = new Range();
  range.setStart(element, 0);
  range.setEnd(node, offset);
  return range.toString().length;
}

function placeAt(element, distance) {
  const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  let left = distance;
  while (texts.nextNode()) {
    if (left <= texts.currentNode.length) return [texts.currentNode, left];
    left -= texts.currentNode.length;
  }
  return [element, element.childNodes.length];
}
