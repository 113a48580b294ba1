// An image, a sound or another file that a tool returned.

import { h, openDialog, say } from "./dom.js";
import { word } from "./words.js";

/** Made only from the bytes that the tool sent, never from an address. */
export function attachment({ mime_type: type, data, name }) {
  const [, kind, format] = /^(image|audio)\/([\w.+-]+)$/.exec(type) ?? [];
  const src = `data:${kind}/${format};base64,${data}`;
  if (kind === "image") return thumbnail(src, name ?? word("image"));
  if (kind === "audio") return h("audio", { src, controls: true });
  const download = type === "application/pdf" ? "attachment.pdf" : "attachment";
  return h(
    "a",
    { href: `data:application/octet-stream;base64,${data}`, download },
    say("span", "download"),
    ` (${type})`,
  );
}

function thumbnail(src, alt) {
  const properties = { type: "button", onclick: () => enlarge(src, alt), data: { label: "enlarge" } };
  return h("button.thumbnail", properties, h("img", { src, alt }));
}

/** The image fills the window. Pressing it shows the spot that was pressed at its own size or more, to scroll about. */
function enlarge(src, alt) {
  const image = h("img", { src, alt, draggable: false });
  const zoom = h("button", { type: "button", ariaPressed: "false", autofocus: true, data: { label: "zoom" } }, image);
  const frame = h("div.frame", {}, zoom);
  zoom.onclick = (event) => {
    const fitted = image.getBoundingClientRect();
    const isByKey = event.detail === 0;
    const across = isByKey ? 0.5 : (event.clientX - fitted.left) / fitted.width;
    const down = isByKey ? 0.5 : (event.clientY - fitted.top) / fitted.height;
    const zoomsIn = zoom.ariaPressed === "false";
    zoom.ariaPressed = String(zoomsIn);
    image.style.width = zoomsIn ? `${Math.max(image.naturalWidth, 2 * fitted.width)}px` : "";
    frame.scrollTo(across * image.width - frame.clientWidth / 2, down * image.height - frame.clientHeight / 2);
  };
  openDialog(h("h2", {}, alt), frame).classList.add("enlarged");
}
