// Where the files of drafts are stored.
// A reload cancels a write that is under way, and a full store refuses one. So a file is written only once, before any
// draft names its place, and it is deleted only after the last draft has stopped naming it.
// A place is the `name` of a stored list of files, and a `position` in that list.

import { readFiles, valuesOfAllTabs, writeFiles } from "./storage.js";
import { newId } from "./tabs.js";

/** Gives the file with its `place`, or with none if the browser will not keep it. */
export async function storeFile(file) {
  const name = `files.${newId()}`;
  return (await writeFiles(name, [file])) ? { ...file, place: { name, position: 0 } } : file;
}

export const placesOf = (files) => files.map(({ place }) => place).filter(Boolean);

/** Gives those that are still there, or null if the store cannot be read. */
export async function filesAt(places) {
  const lists = await Promise.all(places.map(({ name }) => readFiles(name)));
  if (lists.includes(null)) return null;
  return places.map((place, index) => ({ ...lists[index][place.position], place })).filter(({ data }) => data);
}

/** Gives the files that release 0.2 stored under a draft's own name, unless a draft has taken them up. */
export async function filesOfRelease02(name) {
  const files = (await readFiles(name)) ?? [];
  return files.length && !isNamed(name) ? files.map((file, position) => ({ ...file, place: { name, position } })) : [];
}

/** Deletes the files that a draft has stopped naming, unless another draft names them. */
export function deleteDroppedFiles(formerPlaces, places) {
  for (const { name } of formerPlaces) if (!hasName(places, name) && !isNamed(name)) writeFiles(name, []);
}

const hasName = (places, name) => places.some((place) => place.name === name);
const isNamed = (name) => valuesOfAllTabs().some((value) => hasName(value?.places ?? [], name));
