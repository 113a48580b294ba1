// Folds a run's events into its turn's record, which has the shape that the server stores.
// Nothing is changed in place, so what is the same object as before need not be drawn again.

const ENDED = ["done", "failed", "denied"];

/** The record of a task that has just been sent. */
export const newTurn = (task) => ({ status: "running", task, items: [], notices: [] });

export function withEvent(turn, event) {
  if (event.type === "turn") return event.turn;
  if (event.type === "warning") {
    const isKnown = turn.notices.some(({ text }) => text === event.text);
    return isKnown ? turn : { ...turn, notices: [...turn.notices, event] };
  }
  return { ...turn, items: itemsAfter(event, turn.items) };
}

function itemsAfter(event, items) {
  switch (event.type) {
    case "token":
      return withMoreText(items, "text", event.text);
    case "reasoning":
      return withTextLast(withMoreText(items, "reasoning", event.text));
    case "retract":
      return without(items, inLastReply(items, "text"));
    case "tool_call":
    case "tool_result":
      return withCall(items, event);
    case "program":
      return items.some(({ type }) => type === "program") ? items : [...items, event];
    case "question":
      return withQuestion(items, event);
    default:
      return items;
  }
}

/** The last reply is what follows the last call. */
function inLastReply(items, type) {
  const start = items.findLastIndex((item) => item.type === "call") + 1;
  return items.slice(start).findLast((item) => item.type === type);
}

function withMoreText(items, type, text) {
  const earlier = inLastReply(items, type);
  return withItem(items, earlier, { type, text: (earlier?.text ?? "") + text });
}

/** A reply's record has its reasoning first, whichever came first. */
function withTextLast(items) {
  const text = inLastReply(items, "text");
  return text ? [...without(items, text), text] : items;
}

function withCall(items, event) {
  const latest = items.findLast((item) => item.call_id === event.call_id);
  const item = { ...event, type: "call", isFromEvent: true };
  const isNew = event.type === "tool_call" && !(latest && isStartOf(latest, event.call));
  return withItem(items, isNew ? null : latest, item);
}

/**
 * Some providers use the same id in every step, so a call that begins is seldom one that has ended. It is where the
 * server's record was ahead of its events.
 */
function isStartOf(item, call) {
  if (!ENDED.includes(item.state)) return true;
  const described = ({ tool, arguments: given }) => JSON.stringify([tool, given]);
  return !item.isFromEvent && described(item.call) === described(call);
}

function withQuestion(items, asked) {
  const earlier = items.find((item) => item.question?.id === asked.question.id);
  return withItem(items, earlier, asked);
}

const without = (items, unwanted) => items.filter((item) => item !== unwanted);

function withItem(items, replaced, item) {
  return replaced ? items.with(items.indexOf(replaced), item) : [...items, item];
}
