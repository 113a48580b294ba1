"""What the agent has to work with."""

from typing import TYPE_CHECKING, Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from tooldeck import loop
from tooldeck.errors import did_you_mean
from tooldeck.jsontypes import JsonObject
from tooldeck.prompts.library import Library, nearest
from tooldeck.prompts.messages import message
from tooldeck.prompts.template import Template as Prompt
from tooldeck.prompts.template import root_of
from tooldeck.serve.bodies import ERRORS
from tooldeck.serve.refusal import Refusal
from tooldeck.serve.runs import json_response
from tooldeck.serve.service import Service, Shared
from tooldeck.toolbox.supervision.server import ServerStatus

if TYPE_CHECKING:
    from tooldeck.toolbox.inventory import Inventory

router = APIRouter(tags=["Catalogue"], responses=ERRORS)

Wait = Annotated[bool, Query(description="False answers at once, without what servers that are starting will add.")]


class Tool(BaseModel):
    name: str
    server: str
    tool: str
    description: str


class TemplateInfo(BaseModel):
    name: str
    title: str
    description: str
    questions: list[str]
    variables: dict[str, str | None] = Field(description="Each with its default, or null if it must be given.")
    labels: dict[str, str]
    problem: str | None = Field(description="Why it cannot run now.")


@router.get("/tools", response_model=list[Tool])
async def list_tools(service: Shared, *, wait: Wait = True) -> Response:
    inventory = await _inventory(service, wait=wait)
    return json_response([tool.summary for tool in inventory.tools.values()])


@router.get("/servers", response_model=list[ServerStatus])
async def list_servers(service: Shared) -> Response:
    """Each server's state now. An `idle` one starts when one of its tools is first called."""
    return json_response([vars(status) for status in await service.view().statuses()])


@router.post("/servers/check", response_model=list[ServerStatus])
async def check_servers(service: Shared) -> Response:
    """Try every server, and give their states once all have answered or failed. One that is at work is left to it."""
    await service.view().check()
    return await list_servers(service)


@router.post("/servers/reload", status_code=204)
async def reload_servers(
    service: Shared,
    restart: Annotated[str, Query(description="A server to start afresh, though its entry is unchanged.")] = "",
) -> None:
    """Read the config and .env again. Runs that are going on keep the servers that they began with."""
    if service.requester.user is not None:
        raise Refusal(403, "A reload affects every user. Ask for it with TOOLDECK_API_KEY, and name no user.")
    names = [entry.name for entry in service.agent.toolbox.config.servers]
    if restart and restart not in names:
        raise Refusal(404, f'There is no server "{restart}".{did_you_mean(restart, names)} /servers lists them.')
    await service.reloader.reload([restart] if restart else [])


@router.get("/templates", response_model=list[TemplateInfo])
async def list_templates(
    service: Shared,
    *,
    q: Annotated[str, Query(max_length=1000, description="Only those near this question, nearest first.")] = "",
    language: Annotated[str, Query(max_length=40, description="Such as `zh`: translations, where there are any.")] = "",
    wait: Wait = True,
) -> Response:
    library, inventory = Library(service.view()), await _inventory(service, wait=wait)
    templates = [template for template in await library.all(inventory) if template.kind == "task"]
    templates += [Prompt("", name) for name in library.problems]
    if q.strip():
        templates = await loop.in_thread(nearest, templates, q)
    listed = []
    for template in (found.in_language(language) for found in templates):
        problem = library.obstacle(template, inventory, language)
        if template.name in library.problems:
            problem = message("unreadable", language, problem=library.problems[template.name])
        listed.append(_described(template, problem))
    return json_response(listed)


async def _inventory(service: Service, *, wait: bool) -> "Inventory":
    if not wait:
        return await service.view().inventory_so_far()
    await service.check_servers()
    return await service.view().inventory(insist=False)


def _described(template: Prompt, problem: str | None) -> JsonObject:
    # A form has no object to take `order.id` from, so it gives a value of that very name.
    paths = {name: None for name in template.names if root_of(name) and name not in template.variables}
    described = {name: getattr(template, name) for name in TemplateInfo.model_fields if name != "problem"}
    return {**described, "variables": template.variables | paths, "problem": problem}
