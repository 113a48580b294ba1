"""The graph that an audit runs in. It has only those of the user's hooks that shape what the model is sent."""

from collections.abc import Sequence

from langchain.agents.middleware import AgentMiddleware

from tooldeck.agent.graph.graph import AgentGraph, build_graph
from tooldeck.agent.graph.sync_async import Middleware, UserTool
from tooldeck.agent.resources import Resources

# These may redact what the model must not see. The other hooks may call a tool, ask a person or act on an answer.
_KEPT = ("before_model", "abefore_model", "wrap_model_call", "awrap_model_call")
_ATTRIBUTES = ("name", "state_schema", "tools", "trace_policy")


def build_audit_graph(
    resources: Resources, tools: Sequence[UserTool], middleware: Sequence[Middleware], stand_in: Middleware
) -> AgentGraph:
    """Compile a graph in which `stand_in` is the only middleware of a tool call, and the last of a model call."""
    return build_graph(resources, tools, [*map(_for_requests_only, middleware), stand_in])


def _for_requests_only(middleware: Middleware) -> Middleware:
    own = [name for name in _KEPT if getattr(type(middleware), name) is not getattr(AgentMiddleware, name)]
    members: dict[str, object] = {name: staticmethod(getattr(middleware, name)) for name in own}
    members |= {name: getattr(middleware, name) for name in _ATTRIBUTES if hasattr(middleware, name)}
    narrowed: Middleware = type(type(middleware).__name__, (AgentMiddleware,), members)()
    return narrowed
