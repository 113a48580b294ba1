"""What a node reads from its parent graph's state and runtime context."""

import dataclasses
import uuid
from collections.abc import Mapping

from pydantic import BaseModel, SecretStr

from tooldeck.agent.options import RunOptions
from tooldeck.jsontypes import Json


def values_of(state: object) -> Mapping[str, Json]:
    """Return the fields of a graph's state: a TypedDict, a Pydantic model, a dataclass or a plain object."""
    if isinstance(state, Mapping):
        return state
    if isinstance(state, BaseModel):
        return dict(state)
    if dataclasses.is_dataclass(state):  # which may have slots
        return {known.name: getattr(state, known.name) for known in dataclasses.fields(state)}
    return getattr(state, "__dict__", {})


def identity_in(context: object) -> RunOptions:
    """Return the `user` and `credentials` of a runtime context. Such a field of another type is the host's own."""
    user, credentials = (
        context.get(name) if isinstance(context, Mapping) else getattr(context, name, None)
        for name in ("user", "credentials")
    )
    identity: RunOptions = {}
    if isinstance(user, str | int | uuid.UUID) and user != "":
        identity["user"] = str(user)
    if isinstance(credentials, Mapping):
        given = credentials.items()
        identity["credentials"] = {name: value for name, value in given if isinstance(value, str | SecretStr)}  # type: ignore[misc]
    return identity
