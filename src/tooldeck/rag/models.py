"""Chooses the chat and embedding models: those of settings.yaml, else the agent's."""

import threading
from dataclasses import dataclass

from tooldeck.errors import ConfigError
from tooldeck.jsontypes import JsonObject
from tooldeck.models.failures import Failure
from tooldeck.models.local import LocalModel, start_local_model
from tooldeck.models.providers import Provider, choose_provider, is_configured
from tooldeck.rag.settings import Project
from tooldeck.secrets import mask

_EMBEDDING_MODELS = {
    "openai": "text-embedding-3-small",
    "dashscope": "text-embedding-v4",
    "gemini": "gemini-embedding-001",
}
# The providers that have their own LangChain package, where LiteLLM knows them by another name.
_IN_LITELLM = {
    "bedrock_converse": "bedrock",
    "fireworks": "fireworks_ai",
    "google_genai": "gemini",
    "google_vertexai": "vertex_ai",
    "mistralai": "mistral",
    "together": "together_ai",
}


class ProviderError(Exception):
    """The model's provider failed, or its replies were unusable. This is never "nothing relevant"."""

    def __init__(self, message: str, failure: Failure | None = None, complaint: str = "") -> None:
        super().__init__(mask(message))
        self.status = failure.status if failure else None
        self.complaint = complaint  # in the provider's own words
        self.cause = failure.cause if failure else None


@dataclass(frozen=True)
class Endpoint:
    """A model, and how to reach it."""

    entry: JsonObject  # as GraphRAG's settings have it
    fix: str  # where the user would mend it
    context_tokens: int | None = None  # known only for the local model

    @property
    def model(self) -> str:
        """The model's name."""
        return str(self.entry.get("model"))


class ChatModels:
    """The chat model for each of GraphRAG's steps. `spec`, from --model, overrides them all."""

    def __init__(self, spec: str | None = None) -> None:
        self._spec = spec
        self._local: LocalModel | None = None
        self._lock = threading.Lock()

    def is_remote(self, project: Project) -> bool:
        """Return whether a model other than the embedded one is configured."""
        if not self._spec and project.get("completion_models"):
            return True
        return bool(self._spec or is_configured()) and choose_provider(self._spec).name != "local"

    def name(self, project: Project, step: str) -> str:
        """Return the name of a step's model, without starting any."""
        entry = None if self._spec else project.model("completion", step)
        if entry:
            return str(entry.get("model"))
        return choose_provider(self._spec).model or "local"

    def endpoint(self, project: Project, step: str) -> Endpoint:
        """Return how to reach a step's model. This starts the embedded model, if that is the one chosen."""
        named = None if self._spec else project.model("completion", step)
        if named:
            return Endpoint(named, f"completion_models in {project.file}")
        provider = choose_provider(self._spec)
        if provider.name != "local":
            return provider_endpoint(provider)
        with self._lock:
            if self._local is None:
                self._local = start_local_model(provider.model)
        entry: JsonObject = {
            "model_provider": "openai",
            "model": provider.model or "local",
            "api_key": self._local.api_key,
            "api_base": self._local.base_url,
            "call_args": {"max_tokens": 1024, "temperature": 0, "timeout": 1800},
        }
        return Endpoint(entry, "--model", self._local.context_tokens)

    def close(self) -> None:
        """Stop the embedded model, if it was started."""
        if self._local:
            self._local.close()


def provider_endpoint(provider: Provider) -> Endpoint:
    """Return one of the agent's providers, in GraphRAG's terms."""
    entry: JsonObject = {"model": provider.model, "api_key": provider.api_key}
    if provider.has_own_package:
        # GraphRAG insists on a key. With none in the call, LiteLLM finds the provider's own settings.
        entry |= {"model_provider": _IN_LITELLM.get(provider.name, provider.name), "call_args": {"api_key": None}}
        return Endpoint(entry, f"the key for {provider.name} and the model")
    call_args: JsonObject = {}
    if provider.name == "openai" and provider.headers:
        call_args["extra_headers"] = provider.headers
    if provider.api_version and "api-key" not in provider.headers:
        call_args |= {"api_key": None, "azure_ad_token": provider.api_key}
    if call_args:
        entry["call_args"] = call_args
    if provider.api_version:
        root = provider.base_url.split("/openai/")[0]
        entry |= {"model_provider": "azure", "api_base": root, "api_version": provider.api_version}
    else:
        entry |= {"model_provider": "openai", "api_base": provider.base_url}
    return Endpoint(entry, ", ".join(filter(None, (provider.key_setting, provider.url_setting))) + " and the model")


def provider_embedding(spec: str | None) -> str | None:
    """Return the embedding model that goes with the agent's provider, as provider:model, if it is known to have one."""
    try:
        provider = choose_provider(spec)
    except ConfigError:
        return None
    family = "dashscope" if provider.operator == "dashscope" else provider.name
    return f"{provider.name}:{_EMBEDDING_MODELS[family]}" if family in _EMBEDDING_MODELS else None
