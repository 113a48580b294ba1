"""Shows a model the images that it can see, and tells it of those that it cannot. Stored messages keep them all."""

import base64
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from langchain_core.exceptions import ContextOverflowError, ModelInvalidRequestError, ModelRateLimitError
from langchain_core.messages import AnyMessage, ToolMessage
from langgraph.errors import GraphBubbleUp

from tooldeck import loop
from tooldeck.agent.failures import Stopped
from tooldeck.agent.middleware.current_model import choice_behind
from tooldeck.agent.run import Run
from tooldeck.agent.steps import AskModel, ModelRequest, ModelResponse
from tooldeck.codes import coded
from tooldeck.errors import ConfigError, describe
from tooldeck.jsontypes import JsonObject
from tooldeck.models import causes, claude, images
from tooldeck.models.choice import ModelChoice
from tooldeck.models.model_errors import RequestFiltered
from tooldeck.threads.messages import files_of, last_reply, last_task, note
from tooldeck.toolbox.results import placeholder

if TYPE_CHECKING:
    from tooldeck.media.images import Picture

MOST_IMAGES = 20  # in one request
_DROPPED_TOGETHER = 10  # so that the start of a request stays the same for many steps, which providers' caches need
# These mark a request's own copy of a message. They are not in its note, which would make a task not the user's.
_UNSEEN, _LOST_IMAGE = "tooldeck_unseen", "tooldeck_lost_image"
_REMOVED = "\n[This image is no longer shown.]"
_NOT_SHOWN = "\n[This image is not shown.]"
_FAILED = "\n[This call failed.]"
_CANNOT_SEE = "\n[You cannot be shown images here. Never guess at one: work from text, or say that you cannot.]"


@dataclass
class VisionState:
    """What a run has found out about images."""

    pictures: "dict[str, Picture | str]" = field(default_factory=dict)  # by a tool's base64; or why it cannot be shown
    most_images: dict[str, int] = field(default_factory=dict)  # by model, for those that have refused more
    needs_turns: bool = False  # its host takes an image only from the user, and only after a reply


async def around_model(run: Run, request: ModelRequest, ask: AskModel) -> ModelResponse:
    """Add the images. A request that is refused is sent again with fewer, but never without the task's own."""
    total = sum(map(_count_in, request.messages))
    if not total:
        return await ask(request.override(messages=[_plain(message) for message in request.messages]))
    model = choice_behind(run, request)
    needed = _count_in_task(request.messages)
    profile = getattr(request.model, "profile", None) or {}
    sees = profile.get("image_inputs") is not False if model.sees_images is None else model.sees_images
    most = run.state(VisionState).most_images.get(model.name, MOST_IMAGES) if sees else 0
    if needed and not sees:
        raise _cannot_see(model, "")
    why, is_blind = "", False
    while True:
        messages = await loop.in_thread(_with_images, run, request.messages, most)
        try:
            response = await ask(request.override(messages=messages))
            break
        except GraphBubbleUp:
            raise
        except Exception as error:
            sent = sum(len(images.images_in(message)) for message in messages)
            if not (sent and _may_be_about_images(error)):
                raise
            why = describe(error)
            is_blind = causes.takes_no_images(why)
            if needed and (is_blind or sent == needed):
                if causes.is_about_images(why):
                    raise _cannot_see(model, why) from None
                raise
            most = 1 if most > 1 and sent > needed + 1 and not is_blind else 0
    if why:  # it was the images, since it has answered without them
        run.state(VisionState).most_images[model.name] = most
        if is_blind:
            model.sees_images = False
    if is_blind or not sees:
        warning = f"The model {model.name} cannot see images, so it was not shown those in this conversation."
        run.warn(coded("images_left_out", warning))
    elif why:
        warning = f"The model {model.name} was not shown some images, since it refused them. {why}"
        run.warn(coded("images_left_out", warning))
    return response


async def around_request(run: Run, request: ModelRequest, ask: AskModel) -> ModelResponse:
    """Put the tools' images where this provider takes them."""
    messages = _with_blindness_told(request.messages)
    if messages and isinstance(messages[-1], ToolMessage) and _LOST_IMAGE in messages[-1].response_metadata:
        warning = "A tool's image was left out, since it did not fit in the request. See TOOLDECK_CONTEXT_TOKENS."
        run.warn(coded("images_left_out", warning))
    if not any(isinstance(message, ToolMessage) and images.images_in(message) for message in messages):
        return await ask(request.override(messages=messages))
    if not run.state(VisionState).needs_turns:
        if claude.is_claude(request.model):
            messages = [_with_failure_in_words(message) for message in messages]
        placed = messages if images.takes_images_in_results(request.model) else images.after_results(messages)
        try:
            return await ask(request.override(messages=placed))
        except Exception as error:
            if not causes.is_about_roles(str(error)):
                raise
        run.state(VisionState).needs_turns = True
    return await ask(request.override(messages=images.after_results(messages, in_turn=True)))


def make_room(messages: list[AnyMessage], tokens: int, budget: int) -> list[AnyMessage]:
    """Drop as many old images as it takes. The task's own stay, and so do the latest results' if they fit at all."""
    if tokens <= budget:
        return messages
    task = last_task(messages)
    reply = last_reply(messages) or 0
    step = max(1, budget // 4)
    to_free = math.ceil((tokens - budget) / step) * step
    in_images = sum(map(images.tokens_in, messages))
    kept = list(messages)
    for position, message in enumerate(messages):
        count = 0
        for image in [] if position == task else images.images_in(message):
            if to_free > 0 and (position < reply or in_images > budget):
                count += 1
                to_free -= images.tokens_of(image)
                in_images -= images.tokens_of(image)
        if count:
            kept[position] = _marked(
                images.as_text_if_possible(images.without_first(message, count, _REMOVED)), _LOST_IMAGE
            )
    return kept


def _with_images(run: Run, messages: Sequence[AnyMessage], most: int) -> list[AnyMessage]:
    """Return the messages with the task's own images, and no more than the latest `most` of the others. Blocks."""
    task, needed = last_task(messages), _count_in_task(messages)
    others = sum(map(_count_in, messages)) - needed
    allowed = max(min(most, 1), most - needed)
    step = _DROPPED_TOGETHER if allowed > _DROPPED_TOGETHER else 1
    to_drop = math.ceil(max(0, others - allowed) / step) * step
    sent = []
    for position, message in enumerate(messages):
        dropped = 0 if position == task else min(to_drop, _count_in(message))
        to_drop -= dropped
        own = len(images.images_in(message))
        if dropped and own:
            message = images.without_first(message, dropped, _REMOVED if most else _NOT_SHOWN)
        if isinstance(message, ToolMessage) and _attached_to(message):
            message = _with_attachments(run, message, _attached_to(message)[max(0, dropped - own) :])
        if dropped and not most:
            message = _marked(message, _UNSEEN)
        elif dropped and own:
            message = _marked(message, _LOST_IMAGE)
        sent.append(images.as_text_if_possible(message) if dropped else _plain(message))
    return sent


def _with_blindness_told(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """Tell the model that it cannot see, at the first unseen image that is left in the fitted conversation."""
    told = list(messages)
    for position, message in enumerate(messages):
        if _UNSEEN in message.response_metadata:
            told[position] = images.as_text_if_possible(_with_blocks(message, [{"type": "text", "text": _CANNOT_SEE}]))
            break
    return told


def _with_attachments(run: Run, result: ToolMessage, attachments: Sequence[dict[str, str]]) -> ToolMessage:
    """The result's text says of each that it is not shown, which is put right here."""
    text, blocks = str(result.text), []
    for attachment in attachments:
        kind, data = attachment["mime_type"], attachment["data"]
        picture = _picture_of(run, data)
        if isinstance(picture, str):
            fate = f"given to the user, not shown here. {picture}"
        else:
            fate = ", ".join(filter(None, ["attached", picture.remark]))
            blocks.append(picture.block)
        text = text.replace(placeholder(kind, data), placeholder(kind, data, fate))
    if isinstance(result.content, str):
        result = result.model_copy(update={"content": text})
    return _with_blocks(result, blocks) if blocks else result


def _picture_of(run: Run, data: str) -> "Picture | str":
    """Or else why it cannot be shown."""
    loop.load("tooldeck.media.images")  # Pillow is slow to import
    from tooldeck.media.images import read_image

    if data not in run.state(VisionState).pictures:
        try:
            run.state(VisionState).pictures[data] = read_image(base64.b64decode(data + "=="), "It")
        except (ConfigError, ValueError) as error:
            run.state(VisionState).pictures[data] = describe(error).rpartition(". ")[0] or "It is not valid base64"
    return run.state(VisionState).pictures[data]


def _with_blocks(message: images.Message, blocks: Sequence[JsonObject]) -> images.Message:
    own = [{"type": "text", "text": message.content}] if isinstance(message.content, str) else message.content
    return message.model_copy(update={"content": [*own, *blocks]})


def _with_failure_in_words(message: AnyMessage) -> AnyMessage:
    """Claude refuses an image in a result that is marked as an error."""
    if not (isinstance(message, ToolMessage) and message.status == "error" and images.images_in(message)):
        return message
    return _with_blocks(message, [{"type": "text", "text": _FAILED}]).model_copy(update={"status": "success"})


def _marked(message: images.Message, mark: str) -> images.Message:
    return message.model_copy(update={"response_metadata": {**message.response_metadata, mark: True}})


def _plain(message: AnyMessage) -> AnyMessage:
    return images.as_text_if_possible(message) if files_of(message) else message


def _attached_to(message: AnyMessage) -> list[dict[str, str]]:
    artifact = message.artifact if isinstance(message, ToolMessage) else None
    attachments = artifact.get("attachments") if isinstance(artifact, dict) else None
    is_ours = note(message).server or note(message).has_files  # a user's own tool may keep anything there
    if not (isinstance(attachments, list) and is_ours):
        return []
    return [attachment for attachment in attachments if _is_image(attachment)]


def _is_image(attachment: dict[str, str]) -> bool:
    """Some servers call every file application/octet-stream."""
    return attachment["mime_type"].startswith("image/") or attachment["data"].startswith(("iVBORw0KGgo", "/9j/"))


def _count_in(message: AnyMessage) -> int:
    return len(images.images_in(message)) + len(_attached_to(message))


def _count_in_task(messages: Sequence[AnyMessage]) -> int:
    task = last_task(messages)
    return 0 if task is None else _count_in(messages[task])


def _may_be_about_images(error: Exception) -> bool:
    """Hosts refuse an image with any status, and some do not say that it was the image."""
    complaint = describe(error)
    if isinstance(error, Stopped | ContextOverflowError | ModelRateLimitError | RequestFiltered):
        return False
    if getattr(error, "is_retryable", False):
        return causes.takes_no_images(complaint)
    return isinstance(error, ModelInvalidRequestError) or causes.is_about_images(complaint)


def _cannot_see(model: ModelChoice, why: str) -> Stopped:
    advice = "Choose a model that can (--model), or leave the image out."
    return Stopped(f"The model {model.name} cannot see the task's image. {advice} {why}".strip(), "model_failed")
