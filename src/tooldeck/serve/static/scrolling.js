// Follows the conversation as it grows, unless the reader has scrolled up, or opened something to read it.
// Then a button leads to the end, and says so if something there waits for the reader.

import { $, icon, redraw, say } from "./dom.js";

const NEAR_THE_END = 120; // pixels

const [scroller, jump] = [$("#scroller"), $("#jump")];
let isFollowing = false;
let lastTop = 0;

export function followTheEnd(shouldFollow = true) {
  isFollowing = shouldFollow;
}

scroller.onscroll = () => {
  isFollowing = distanceToEnd() < 8 || (isFollowing && scroller.scrollTop >= lastTop);
  lastTop = scroller.scrollTop;
  drawJump();
};

jump.onclick = () => {
  const card = lastWaitingForm()?.closest(".call, .question");
  (card?.querySelector("summary") ?? card ?? scroller).focus({ preventScroll: true });
  isFollowing = true;
  scroller.scrollTo(0, scroller.scrollHeight);
};

const distanceToEnd = () => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;

const lastWaitingForm = () => [...scroller.querySelectorAll(".approval form, .question form")].at(-1);

function drawJump() {
  const form = lastWaitingForm();
  const isOutOfSight = form?.getBoundingClientRect().top > scroller.getBoundingClientRect().bottom - 20;
  const cue = isOutOfSight && (form.closest(".approval") ? "call.waiting" : "waitsForAnswer");
  jump.hidden = !cue && (distanceToEnd() < NEAR_THE_END || !$(".turn"));
  jump.classList.toggle("waiting", cue);
  redraw(jump, cue, () => [say("span", cue || "toTheEnd"), icon("down")]);
}

scroller.onclick = (event) => {
  if (event.target.closest("summary, .earlier, .calls > button, .approval .edit")) isFollowing = false;
};

const observer = new ResizeObserver(() => {
  if (isFollowing) scroller.scrollTo(0, scroller.scrollHeight);
  drawJump();
});
observer.observe(scroller);
observer.observe($("#stage"));
