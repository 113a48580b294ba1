// An image, a sound or another file that a tool returned.

import { h, say } from "./dom.js";
import { word } from "./words.js";

/** Made only from the bytes that the tool sent, never from an address. */
export function attachment({ mime_type: type, data }) {
  const [, kind, format] = /^(image|audio)\/([\w.+-]+)$/.exec(type) ?? [];
  const src = `data:${kind}/${format};base64,${data}`;
  if (kind === "image") return h("img", { src, alt: word("image") });
  if (kind === "audio") return h("audio", { src, controls: true });
  const download = type === "application/pdf" ? "attachment.pdf" : "attachment";
  return h(
    "a",
    { href: `data:application/octet-stream;base64,${data}`, download },
    say("span", "download"),
    ` (${type})`,
  );
}
