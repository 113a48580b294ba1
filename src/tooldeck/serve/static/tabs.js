// Tells this tab from the browser's others, and which of them are still open.

/** crypto.randomUUID is missing from a page served over plain HTTP. */
export function newId() {
  const bytes = [...crypto.getRandomValues(new Uint8Array(16))];
  return bytes.map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** Another at each load of the page. A later one sorts after an earlier one. */
export const THIS_TAB = `${Date.now()}-${newId()}`;

/** A page served over plain HTTP from another machine has no locks, and so knows of no open tab. */
export async function openTabs() {
  const locks = await navigator.locks?.query().catch(() => null);
  return new Set([THIS_TAB, ...(locks?.held ?? []).map(({ name }) => name)]);
}

/** The browser lets go of the lock however the tab ends, even in a crash. */
function holdLock() {
  const untilLeft = new Promise((resolve) => addEventListener("pagehide", () => resolve(), { once: true }));
  navigator.locks?.request(THIS_TAB, () => untilLeft).catch((error) => console.warn(error));
}

holdLock();
addEventListener("pageshow", ({ persisted }) => persisted && holdLock());
