"""What the agent has to work with."""

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from tooldeck.prompts.library import Library
from tooldeck.serve.bodies import ERRORS
from tooldeck.serve.runs import json_response
from tooldeck.serve.service import Shared
from tooldeck.toolbox.supervision.server import ServerStatus

router = APIRouter(tags=["Catalogue"], responses=ERRORS)


class Tool(BaseModel):
    name: str
    server: str
    tool: str
    description: str


class Template(BaseModel):
    name: str
    description: str
    questions: list[str]
    variables: dict[str, str | None] = Field(description="Each with its default, or null if it must be given.")


@router.get("/tools", response_model=list[Tool])
async def list_tools(service: Shared) -> Response:
    await service.check_servers()
    tools = (await service.view().inventory(insist=False)).tools.values()
    return json_response([tool.summary for tool in tools])


@router.get("/servers", response_model=list[ServerStatus])
async def list_servers(service: Shared) -> Response:
    """Each server's state now. An `idle` one starts when one of its tools is first called."""
    return json_response([vars(status) for status in await service.view().statuses()])


@router.get("/templates", response_model=list[Template])
async def list_templates(service: Shared) -> Response:
    await service.check_servers()
    tasks = [template for template in await Library(service.view()).all() if template.kind == "task"]
    return json_response([{name: getattr(template, name) for name in Template.model_fields} for template in tasks])
