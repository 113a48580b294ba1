// The files that go with a task: reading them, their limits, and how they are shown.

import { attachment } from "./attachment.js";
import { h, icon, iconButton } from "./dom.js";
import { wordError } from "./words.js";

const MEGABYTE = 1024 * 1024;
const MOST_FILES = 20;
const MOST_BYTES = 20 * MEGABYTE;
const MOST_BYTES_TOGETHER = 23 * MEGABYTE; // in base64, that leaves a request of 32 MB room for its text
const SHOWN_AS_IMAGES = /^image\/(png|jpeg|gif|webp|avif|bmp)$/;

/** A browser's File as a draft holds it. Throws if it cannot be read, or is past a limit of its own. */
export async function readFile(file) {
  if (file.size > MOST_BYTES) throw wordError("fileTooLarge", file.name);
  const url = await new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(wordError("fileUnreadable", file.name));
    reader.readAsDataURL(file);
  });
  if (file.size === 0) throw wordError("fileEmpty", file.name);
  return { name: file.name, mime_type: file.type, size: file.size, data: url.slice(url.lastIndexOf(",") + 1) };
}

/** Throws if the file does not fit in one task with the others. */
export function checkRoomFor(file, others) {
  if (others.length >= MOST_FILES) throw wordError("tooManyFiles", file.name);
  const bytes = others.reduce((total, { size }) => total + size, file.size);
  if (bytes > MOST_BYTES_TOGETHER) throw wordError("filesTooLarge", file.name);
}

/** As a request has them. */
export const asUploads = (files) => files.map(({ name, data }) => ({ name, data }));

/** With `remove`, it has a button for that. */
export function fileChip(file, remove) {
  const picture = file.data && SHOWN_AS_IMAGES.test(file.mime_type) ? attachment(file) : icon("document");
  const name = h("span", { title: file.name }, file.name);
  return h("div.file", {}, picture, name, remove && iconButton("close", "removeFile", remove));
}
