"""The application: the routes, behind the guards."""

from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer

from tooldeck.serve import errors
from tooldeck.serve.access import Access
from tooldeck.serve.guards import Guards
from tooldeck.serve.routes import catalogue, openai, public, runs, tasks, threads
from tooldeck.serve.service import Service
from tooldeck.version import __version__


def create_app(service: Service, access: Access) -> Guards:
    """The whole ASGI app."""
    app = FastAPI(
        title="tooldeck",
        version=__version__,
        summary="Tasks in plain words, done through MCP servers.",
        docs_url=None,  # FastAPI's own pages load their scripts from a CDN
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys(errors.HANDLED, errors.respond),
    )
    app.state.service = service
    # This only tells OpenAPI about the token; the guards check it.
    token = [Depends(HTTPBearer(auto_error=False))] if access.needs_token else []
    for group in (tasks, runs, threads, catalogue, openai):
        app.include_router(group.router, dependencies=token)
    public.add_to(app)
    return Guards(app, access, is_public=public.is_public)
