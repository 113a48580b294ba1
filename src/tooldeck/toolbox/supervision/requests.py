"""Answers what a server sends of its own accord: logs, questions, and requests for roots or the model."""

import json
import logging
from collections.abc import Callable, Mapping

from langchain_mcp_adapters.callbacks import CallbackContext, Callbacks
from mcp import ClientSession, types
from mcp.shared.context import RequestContext

from tooldeck.config.entry import ServerEntry
from tooldeck.errors import describe, report_unexpected
from tooldeck.jsontypes import JsonObject
from tooldeck.secrets import mask
from tooldeck.toolbox.hiding import about_hidden, secrets_of
from tooldeck.toolbox.listener import Answer, Question
from tooldeck.toolbox.results import to_outcome
from tooldeck.toolbox.supervision.calls import CallsInFlight
from tooldeck.version import __version__

Context = RequestContext[ClientSession, object]

_WHOSE = "another run had a call on that server, so it may have been meant for that run."

log = logging.getLogger("tooldeck.traffic")


class Requests:
    """The callbacks of one session. `given` are those of the user's own MultiServerMCPClient."""

    def __init__(
        self, entry: ServerEntry, calls: CallsInFlight, given: Callbacks, on_list_changed: Callable[[], None]
    ) -> None:
        self._entry, self._calls, self._on_list_changed = entry, calls, on_list_changed
        self._given = given.to_mcp_format(context=CallbackContext(entry.name))

    def session_options(self) -> dict[str, object]:
        """Return the arguments for a ClientSession. A callback left out is a capability not declared."""
        options: dict[str, object] = {
            "client_info": types.Implementation(name="tooldeck", version=__version__),
            "message_handler": self._notified,
            "logging_callback": self._given.logging_callback,
            "elicitation_callback": self._elicit,
            "list_roots_callback": self._roots if self._entry.roots else None,
            "sampling_callback": self._sample if self._entry.sampling else None,
        }
        chosen = self._entry.connection.get("session_kwargs")
        return options | dict(chosen) if isinstance(chosen, Mapping) else options

    async def _notified(self, message: object) -> None:
        if not isinstance(message, types.ServerNotification):
            return
        notice = message.root
        log.debug("%s <- %s", self._entry.name, notice.method)
        if notice.method.endswith("/list_changed"):
            self._on_list_changed()
        elif isinstance(notice, types.LoggingMessageNotification):
            data = notice.params.data
            text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
            listener = self._calls.sole_listener()
            if listener and listener.notify:
                listener.notify("log", f"{notice.params.level}: {mask(text)[:2000]}")

    async def _elicit(
        self, context: Context, params: types.ElicitRequestParams
    ) -> types.ElicitResult | types.ErrorData:
        listener = self._calls.sole_listener()
        if not (listener and listener.elicit):
            if self._given.elicitation_callback:
                return await self._given.elicitation_callback(context, params)
            if not listener:
                self._calls.turn_question_away(f'A question from "{self._entry.name}" was declined: {_WHOSE}')
            return types.ElicitResult(action="decline")
        secrets = secrets_of(self._entry)
        schema, url = getattr(params, "requestedSchema", {}), getattr(params, "url", None)
        # A page's address stays whole, or it could not be visited.
        question = Question(self._entry.name, secrets.hide(params.message), secrets.hide_in_schema(schema), url)
        if (question.message, question.schema) != (params.message, schema):
            listener.warn(about_hidden(f'a question from "{self._entry.name}"'))
        try:
            async with self._calls.asking(listener):
                answer = await listener.elicit(question)
            return _reply(schema, answer, is_form=not url)
        except TimeoutError:
            return types.ElicitResult(action="cancel")
        except Exception as error:
            report_unexpected(error, f'The answer to "{self._entry.name}"')
            return types.ElicitResult(action="cancel")

    async def _roots(self, context: Context) -> types.ListRootsResult:
        roots = [{"uri": root.resolve().as_uri(), "name": root.resolve().name} for root in self._entry.roots]
        return types.ListRootsResult.model_validate({"roots": roots})

    async def _sample(
        self, context: Context, params: types.CreateMessageRequestParams
    ) -> types.CreateMessageResult | types.ErrorData:
        listeners = self._calls.listeners()
        if not listeners or listeners[0].sample is None:
            return types.ErrorData(code=types.INVALID_REQUEST, message="No model is attached to this call.")
        # Where the runs share a model it does not matter whose request this is, so long as none of them traces it.
        if self._calls.has_abandoned_calls() or any(other.model is not listeners[0].model for other in listeners):
            self._calls.turn_away(f'A request from "{self._entry.name}" for the model was refused: {_WHOSE} Try again.')
            return types.ErrorData(code=types.INVALID_REQUEST, message="Several runs are using this server.")
        secrets = secrets_of(self._entry)
        outcomes = [to_outcome(message.model_dump(), secrets) for message in params.messages]
        messages = [("system", secrets.hide(params.systemPrompt))] if params.systemPrompt else []
        messages += [(message.role, outcome.text) for message, outcome in zip(params.messages, outcomes, strict=True)]
        if len(listeners) == 1 and any(outcome.hides_a_secret for outcome in outcomes):
            listeners[0].warn(about_hidden(f'a request from "{self._entry.name}" for the model'))
        try:
            text = await listeners[0].sample(messages, params.maxTokens, traced=len(listeners) == 1)
        except Exception as error:
            return types.ErrorData(code=types.INTERNAL_ERROR, message=describe(error))
        content = types.TextContent(type="text", text=text)
        return types.CreateMessageResult(role="assistant", content=content, model="tooldeck", stopReason="endTurn")


def _reply(schema: JsonObject, answer: Answer, *, is_form: bool) -> types.ElicitResult:
    """Turn a person's answer into the server's reply. True agrees as {} does, and False declines as None does."""
    if answer is None or answer is False:
        return types.ElicitResult(action="decline")
    content = {name: field.get("default") for name, field in schema.get("properties", {}).items()}
    if isinstance(answer, Mapping):
        content.update(answer)
    elif answer is not True:
        raise TypeError(f"elicit must return a dict, or None to decline, not {type(answer).__name__}.")
    # MCP has no null answer, and strict servers refuse one.
    given = {name: value for name, value in content.items() if value is not None}
    return types.ElicitResult(action="accept", content=given if is_form else None)
