// Times, counts and prices, as people read them.

import { language } from "./words.js";

const DOLLARS = new Intl.NumberFormat("en-US", {
  style: "currency",
  currency: "USD",
  maximumSignificantDigits: 2,
  roundingPriority: "morePrecision",
});

export const dollars = (amount) => DOLLARS.format(amount);

export const count = (number) => number.toLocaleString("en-US");

export const duration = (seconds) => (seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`);

/** Whole seconds, as 1:05. */
export const clockTime = (seconds) => `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;

/** In the page's language. `parts` are options of Intl.DateTimeFormat. */
export function dateText(date, parts) {
  const ownVariant = navigator.languages.find((name) => name.startsWith(language()));
  return date.toLocaleString(ownVariant ?? language(), parts);
}

/** Text as it is, and anything else as JSON. */
export const asText = (value, indent) => (typeof value === "string" ? value : JSON.stringify(value, null, indent));
