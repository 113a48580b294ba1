"""Chooses the model's endpoint from a model name and the environment. Imports no SDK."""

import functools
import os
from dataclasses import dataclass, field, replace
from typing import Literal
from urllib.parse import urlsplit

from tooldeck import secrets
from tooldeck.errors import ConfigError

Api = Literal["responses", "chat"]

NO_MODEL = """No model is configured. Do one of these, in the environment or in a .env file:
  OpenAI or compatible  set OPENAI_API_KEY, and for other hosts OPENAI_BASE_URL and MODEL
  Qwen (DashScope)      set DASHSCOPE_API_KEY
  Azure OpenAI          set AZURE_OPENAI_ENDPOINT, AZURE_OPENAI_API_KEY and AZURE_OPENAI_DEPLOYMENT
  DeepSeek, Gemini      set DEEPSEEK_API_KEY or GEMINI_API_KEY
  Claude                set ANTHROPIC_API_KEY, and pass --model anthropic:NAME
  Ollama                pass --model ollama:NAME
  No key at all         pass --model local (it needs the "local" extra)
In Python, --model is model=, and .env is read only after tooldeck.load_dotenv()."""


@dataclass(frozen=True)
class Provider:
    """One model, and where it is."""

    name: str
    model: str = ""
    base_url: str = ""
    key_setting: str = ""
    url_setting: str = ""
    api_key: str = field(default="unused", repr=False)
    api_version: str | None = None  # only Azure's classic API has one
    apis: tuple[Api, ...] = ("chat",)  # in the order that they are tried
    headers: dict[str, str] = field(default_factory=dict, repr=False, compare=False)

    @functools.cached_property
    def host(self) -> str:
        """The provider's address, without anything that could be secret."""
        return urlsplit(self.base_url).hostname or ""

    @functools.cached_property
    def operator(self) -> str:
        """The provider that runs its host, which OPENAI_BASE_URL may have made another than the one named."""
        if self.host.endswith(".aliyuncs.com"):  # it has a host for each region and workspace
            return "dashscope"
        known = (
            provider.name for provider in _PROVIDERS.values() if provider.key_setting and provider.host == self.host
        )
        return next(known, self.name) if self.name == "openai" else self.name

    @property
    def responses_url(self) -> str:
        """Azure's classic API has it outside the deployment's path."""
        root = self.base_url.partition("/deployments/")[0] if self.api_version else self.base_url
        return f"{root}/responses"

    @property
    def has_own_package(self) -> bool:
        """Whether LangChain's `init_chat_model` makes its client, which then finds its own settings."""
        return self.name in _OWN_PACKAGES


# In the order that their keys are looked for.
_PROVIDERS = {
    provider.name: provider
    for provider in (
        Provider("openai", "gpt-6-luna", "https://api.openai.com/v1", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
        Provider(
            "dashscope",
            "qwen-plus",
            "https://dashscope.aliyuncs.com/compatible-mode/v1",
            "DASHSCOPE_API_KEY",
            "DASHSCOPE_BASE_URL",
        ),
        Provider("azure", "", "", "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT"),
        Provider("deepseek", "deepseek-flash", "https://api.deepseek.com", "DEEPSEEK_API_KEY", "DEEPSEEK_BASE_URL"),
        Provider(
            "gemini",
            "gemini-flash-latest",
            "https://generativelanguage.googleapis.com/v1beta/openai",
            "GEMINI_API_KEY",
            "GEMINI_BASE_URL",
        ),
        Provider("ollama", "", "http://localhost:11434/v1", "", "OLLAMA_BASE_URL"),
    )
}
# The prefixes that `init_chat_model` knows and we do not serve ourselves. Listed, since importing it takes a second.
_OWN_PACKAGES = {
    *("anthropic", "anthropic_bedrock", "azure_ai", "baseten", "bedrock_converse"),
    *("bedrock_mantle_anthropic", "bedrock_mantle_openai", "cohere", "fireworks", "google_anthropic_vertex"),
    *("google_genai", "google_vertexai", "groq", "huggingface", "ibm", "langsmith", "litellm", "meta", "mistralai"),
    *("nvidia", "openrouter", "perplexity", "together", "upstage", "xai"),
}
_ALIASES = {"azure_openai": "azure", "bedrock": "bedrock_converse"}
# Each setting's other name, which LangChain or an SDK reads. Azure takes an Entra token in place of a key.
_OTHER_NAMES = {"OPENAI_BASE_URL": "OPENAI_API_BASE", "AZURE_OPENAI_API_KEY": "AZURE_OPENAI_AD_TOKEN"}
_PACKAGES_SECRETS = (
    *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "GOOGLE_API_KEY", "GEMINI_API_KEY"),
    *("AWS_BEARER_TOKEN_BEDROCK", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
)
_FIRST_AZURE_RESPONSES = "2025-03-01"
_FAMILIES = {"qwen": "dashscope", "qwq": "dashscope", "deepseek": "deepseek", "gemini": "gemini"}


def is_configured() -> bool:
    """Whether the environment names a model or holds a provider's key."""
    return bool(_setting("TOOLDECK_MODEL", "MODEL") or _infer(""))


def choose_provider(spec: str | None = None) -> Provider:
    """Resolve `[provider:]model`. For `local`, and one with its own package, only `name` and `model` are set."""
    spec = (spec or _setting("TOOLDECK_MODEL", "MODEL")).strip()
    prefix, _, rest = spec.partition(":")
    prefix = _ALIASES.get(prefix, prefix)
    if prefix == "local":
        return Provider("local", rest)
    if prefix in _PROVIDERS:
        return _from_environment(_PROVIDERS[prefix], rest)
    if prefix in _OWN_PACKAGES and ":" in spec:
        return _with_own_package(prefix, rest)
    if spec.startswith("claude") and _setting("ANTHROPIC_API_KEY") and not _setting(_in_use("OPENAI_BASE_URL")):
        return _with_own_package("anthropic", spec)
    provider = _infer(spec)
    if provider:
        return _from_environment(provider, spec)
    raise ConfigError(NO_MODEL)


def _setting(*names: str) -> str:
    values = (os.environ.get(name, "").strip() for name in names)
    return next(filter(None, values), "")


def _in_use(setting: str) -> str:
    """The name that the user has given it by."""
    other = _OTHER_NAMES.get(setting, setting)
    return other if _setting(other) and not _setting(setting) else setting


def _with_own_package(name: str, model: str) -> Provider:
    if not model:
        raise ConfigError(f"Name the model: --model {name}:NAME.")
    for setting in _PACKAGES_SECRETS:
        secrets.remember(_setting(setting))
    return Provider(name, model)


def _infer(model: str) -> Provider | None:
    if _setting(_in_use("OPENAI_BASE_URL")):
        return _PROVIDERS["openai"]
    keyed = [provider for provider in _PROVIDERS.values() if _setting(_in_use(provider.key_setting))]
    family = next((name for start, name in _FAMILIES.items() if model.lower().startswith(start)), None)
    return next((provider for provider in keyed if provider.name == family), keyed[0] if keyed else None)


def _from_environment(known: Provider, model: str) -> Provider:
    known = replace(known, key_setting=_in_use(known.key_setting), url_setting=_in_use(known.url_setting))
    key, url = _setting(known.key_setting), _setting(known.url_setting)
    secrets.remember(key, own=True)
    if known.name == "openai" and url and not key and _setting("DASHSCOPE_API_KEY") and "aliyuncs.com" in url:
        return _from_environment(replace(_PROVIDERS["dashscope"], url_setting=known.url_setting), model)
    # Self-hosted endpoints such as vLLM need no key.
    if known.key_setting and not key and not (known.name == "openai" and url):
        raise ConfigError(f"The {known.name} provider needs a key. Set {known.key_setting}.")
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"{known.key_setting} has characters that no key has. Paste the key itself.")
    url = (url or known.base_url).rstrip("/")
    if not url.startswith(("http://", "https://")):
        raise ConfigError(f"Set {known.url_setting} to the endpoint's address, starting with https:// or http://.")
    chosen = replace(known, model=model or known.model, base_url=url, api_key=key or known.api_key)
    if known.name == "azure":
        chosen = _azure(chosen)
    elif known.name == "openai":
        chosen = _openai(chosen)
    if not chosen.model:
        raise ConfigError(f"Name the model: --model {known.name}:NAME, or set TOOLDECK_MODEL.")
    return chosen


def _apis(*, has_responses: bool) -> tuple[Api, ...]:
    chosen = _setting("TOOLDECK_OPENAI_API").lower()
    if chosen == "responses":
        return ("responses",)
    if chosen not in ("", "chat"):
        raise ConfigError('TOOLDECK_OPENAI_API must be "responses" or "chat".')
    return ("responses", "chat") if has_responses and not chosen else ("chat",)


def _openai(provider: Provider) -> Provider:
    headers = {
        "OpenAI-Organization": _setting("OPENAI_ORG_ID", "OPENAI_ORGANIZATION"),
        "OpenAI-Project": _setting("OPENAI_PROJECT_ID"),
    }
    apis = _apis(has_responses=f".{provider.host}".endswith(".api.openai.com"))
    return replace(provider, apis=apis, headers={name: value for name, value in headers.items() if value})


def _azure(provider: Provider) -> Provider:
    """Use the classic API when a dated version is set, else the v1 API, which needs none."""
    deployment = provider.model or _setting("AZURE_OPENAI_DEPLOYMENT", "AZURE_OPENAI_DEPLOYMENT_NAME")
    if not deployment:
        raise ConfigError("Azure OpenAI needs the deployment's name. Set AZURE_OPENAI_DEPLOYMENT.")
    parts = urlsplit(provider.base_url)
    root = f"{parts.scheme}://{parts.netloc}{parts.path.split('/openai')[0]}/openai"
    version = _setting("AZURE_OPENAI_API_VERSION", "OPENAI_API_VERSION")
    dated = version if version[:4].isdecimal() else None  # "v1" and "preview" name the v1 API
    path = f"deployments/{deployment}" if dated else "v1"
    return replace(
        provider,
        model=deployment,
        base_url=f"{root}/{path}",
        api_version=dated,
        apis=_apis(has_responses=dated is None or dated >= _FIRST_AZURE_RESPONSES),
        headers={"api-key": provider.api_key} if provider.key_setting == "AZURE_OPENAI_API_KEY" else {},
    )
