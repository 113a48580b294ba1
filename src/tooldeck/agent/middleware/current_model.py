"""Finds which of a run's models a request is for, so that what is learned of one is not applied to the other."""

from tooldeck.agent.run import Run
from tooldeck.agent.steps import ModelRequest
from tooldeck.models.choice import ModelChoice


def choice_behind(run: Run, request: ModelRequest) -> ModelChoice:
    """Return the run's fallback if the request has that model, and otherwise its first choice."""
    fallback = run.settings.fallback
    return fallback if fallback and fallback.is_connected_as(request.model) else run.settings.model
