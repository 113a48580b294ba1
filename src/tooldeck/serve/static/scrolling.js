// Follows the conversation as it grows, unless the reader has scrolled up, or opened something to read it.

import { $ } from "./dom.js";

const scroller = $("#scroller");
let isFollowing = false;
let lastTop = 0;

export function followTheEnd(shouldFollow = true) {
  isFollowing = shouldFollow;
}

scroller.onscroll = () => {
  const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 8;
  isFollowing = isAtEnd || (isFollowing && scroller.scrollTop >= lastTop);
  lastTop = scroller.scrollTop;
};

scroller.onclick = (event) => {
  if (event.target.closest("summary, .earlier, .calls > button")) isFollowing = false;
};

const observer = new ResizeObserver(() => {
  if (isFollowing) scroller.scrollTo(0, scroller.scrollHeight);
});
observer.observe(scroller);
observer.observe($("#stage"));
