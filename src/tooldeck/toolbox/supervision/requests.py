"""Takes a server's logs, and answers its questions and its requests for roots or the model."""

import asyncio
import contextlib
import json
import logging
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from mcp import types

from tooldeck.codes import coded
from tooldeck.config.entry import ServerEntry
from tooldeck.errors import describe, report_unexpected
from tooldeck.jsontypes import JsonObject
from tooldeck.secrets import mask
from tooldeck.toolbox.diagnosis import ServerError
from tooldeck.toolbox.hiding import about_hidden, secrets_of
from tooldeck.toolbox.listener import Answer, Listener, Question
from tooldeck.toolbox.results import to_outcome
from tooldeck.toolbox.sdk import installed as sdk
from tooldeck.toolbox.sdk.common import as_json
from tooldeck.toolbox.supervision.calls import CallsInFlight
from tooldeck.version import __version__

if TYPE_CHECKING:
    from langchain_mcp_adapters.client import MultiServerMCPClient

_NO_MODEL = "No model is attached to this call."
_WHOSE = "another run had a call on that server, so it may have been meant for that run."

log = logging.getLogger("tooldeck.traffic")


class Requests:
    """The callbacks of one session. `client` is the user's own, whose callbacks are used too."""

    def __init__(
        self,
        entry: ServerEntry,
        calls: CallsInFlight,
        client: "MultiServerMCPClient | None",
        on_list_changed: Callable[[], None],
    ) -> None:
        self._entry, self._calls, self._on_list_changed = entry, calls, on_list_changed
        self._given_logging, self._given_elicit = sdk.callbacks_of(client, entry.name)
        self.subscribed = asyncio.Event()  # set when the server agrees to tell of changed lists

    def session_options(self) -> dict[str, object]:
        """Return the arguments for a ClientSession. A callback left out is a capability not declared."""
        options: dict[str, object] = {
            "client_info": types.Implementation(name="tooldeck", version=__version__),
            "message_handler": self._notified,
            "logging_callback": self._given_logging,
            "elicitation_callback": self._elicit,
            "list_roots_callback": self._list_roots if self._entry.roots else None,
            "sampling_callback": self._sample if self._entry.sampling else None,
        }
        chosen = self._entry.connection.get("session_kwargs")
        return options | dict(chosen) if isinstance(chosen, Mapping) else options

    async def answer(self, listener: Listener | None, request: JsonObject) -> JsonObject:
        """Answer an input request. It came in a call's result, so it is for that call's listener alone.

        Raises ServerError, since the revision has no way to send the server an error.
        """
        method, params = request.get("method"), request.get("params") or {}
        try:
            if method == "elicitation/create":
                return await self._ask(listener, params, contextlib.nullcontext())
            if method == "roots/list" and self._entry.roots:
                return self._roots()
            if method == "sampling/createMessage" and self._entry.sampling:
                return await self._ask_model([listener] if listener else [], params)
        except Exception as error:
            raise ServerError(f"its request for {method} could not be answered: {describe(error)}") from None
        raise ServerError(f'it asked for {str(method)[:100]}, which needs "roots" or "sampling" in its entry.')

    async def _notified(self, message: object) -> None:
        notice = sdk.notification_in(message)
        if notice is None:
            return
        log.debug("%s <- %s", self._entry.name, notice.method)
        if notice.method.endswith("/list_changed"):
            self._on_list_changed()
        elif notice.method == "notifications/subscriptions/acknowledged":
            self.subscribed.set()
        elif isinstance(notice, types.LoggingMessageNotification):
            data = notice.params.data
            text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
            listener = self._calls.sole_listener()
            if listener and listener.notify:
                listener.notify("log", f"{notice.params.level}: {mask(text)[:2000]}")

    async def _elicit(self, context: Any, params: types.ElicitRequestParams) -> types.ElicitResult | types.ErrorData:
        listener = self._calls.sole_listener()
        if self._given_elicit and not (listener and listener.elicit):
            return await self._given_elicit(context, params)
        if not listener:
            self._calls.turn_question_away(f'A question from "{self._entry.name}" was declined: {_WHOSE}')
            return types.ElicitResult(action="decline")
        return types.ElicitResult.model_validate(
            await self._ask(listener, as_json(params), self._calls.asking(listener))
        )

    async def _ask(
        self, listener: Listener | None, params: JsonObject, waiting: contextlib.AbstractAsyncContextManager[None]
    ) -> JsonObject:
        """Put a question to the listener's user, inside `waiting`, and return the reply for the server."""
        if not (listener and listener.elicit):
            return {"action": "decline"}
        secrets = secrets_of(self._entry)
        message, schema, url = params.get("message", ""), params.get("requestedSchema", {}), params.get("url")
        # A page's address stays whole, or it could not be visited.
        question = Question(self._entry.name, secrets.hide(message), secrets.hide_in_schema(schema), url)
        if (question.message, question.schema) != (message, schema):
            listener.warn(about_hidden(f'a question from "{self._entry.name}"'))
        try:
            async with waiting:
                answer = await listener.elicit(question)
            return as_json(_reply(schema, answer, is_form=not url))
        except TimeoutError:
            return {"action": "cancel"}
        except Exception as error:
            report_unexpected(error, f'The answer to "{self._entry.name}"')
            return {"action": "cancel"}

    async def _list_roots(self, context: object) -> types.ListRootsResult:
        return types.ListRootsResult.model_validate(self._roots())

    def _roots(self) -> JsonObject:
        return {"roots": [{"uri": root.resolve().as_uri(), "name": root.resolve().name} for root in self._entry.roots]}

    async def _sample(
        self, context: object, params: types.CreateMessageRequestParams
    ) -> types.CreateMessageResult | types.ErrorData:
        listeners = self._calls.listeners()
        if not listeners or listeners[0].sample is None:
            return types.ErrorData(code=types.INVALID_REQUEST, message=_NO_MODEL)
        # Where the runs share a model it does not matter whose request this is, so long as none of them traces it.
        if self._calls.has_abandoned_calls() or any(other.model is not listeners[0].model for other in listeners):
            warning = f'A request from "{self._entry.name}" for the model was refused: {_WHOSE} Try again.'
            self._calls.turn_away(coded("server_busy", warning, subject=self._entry.name))
            return types.ErrorData(code=types.INVALID_REQUEST, message="Several runs are using this server.")
        try:
            return types.CreateMessageResult.model_validate(await self._ask_model(listeners, as_json(params)))
        except Exception as error:
            return types.ErrorData(code=types.INTERNAL_ERROR, message=describe(error))

    async def _ask_model(self, listeners: list[Listener], params: JsonObject) -> JsonObject:
        """Put a request to the model that the listeners share, and return the reply for the server."""
        if not listeners or listeners[0].sample is None:
            raise ServerError(_NO_MODEL)
        secrets, given = secrets_of(self._entry), params["messages"]
        outcomes = [to_outcome(message, secrets) for message in given]
        messages = [("system", secrets.hide(params["systemPrompt"]))] if params.get("systemPrompt") else []
        messages += [(message["role"], outcome.text) for message, outcome in zip(given, outcomes, strict=True)]
        if len(listeners) == 1 and any(outcome.hides_a_secret for outcome in outcomes):
            listeners[0].warn(about_hidden(f'a request from "{self._entry.name}" for the model'))
        text = await listeners[0].sample(messages, params["maxTokens"], traced=len(listeners) == 1)
        content = {"type": "text", "text": text}
        return {"role": "assistant", "content": content, "model": "tooldeck", "stopReason": "endTurn"}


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
