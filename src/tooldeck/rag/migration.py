"""Reads GraphRAG 2.x settings as 3.x ones. GraphRAG 3 itself loads them without an error, and without their models."""

from tooldeck.jsontypes import JsonObject

_CALL_ARGUMENTS = ("temperature", "top_p", "max_tokens", "max_completion_tokens", "reasoning_effort")
_SAME = ("model", "api_key", "api_base", "api_version")
_EMBEDDED = {
    "entity_description": "entity-description",
    "text_unit_text": "text_unit-text",
    "community_full_content": "community-full_content",
}


def from_version_2(old: JsonObject) -> JsonObject:
    """Return the same settings in 3.x's terms. Those of 3.x pass unchanged."""
    new: JsonObject = {name: _rename_model_ids(name, section) for name, section in old.items()}
    for name, entry in _section(new.pop("models", None)).items():
        entry = _section(entry)
        kind = "embedding" if "embedding" in str(entry.get("type", name)) else "completion"
        _section(new.setdefault(f"{kind}_models", {})).setdefault(_model_id(name), _model(entry))
        if kind == "completion" and "concurrent_requests" in entry:
            new.setdefault("concurrent_requests", entry["concurrent_requests"])
    for before, after in (("chunks", "chunking"), ("output", "output_storage")):
        if before in new:
            new.setdefault(after, new.pop(before))

    source = _section(new.get("input"))
    if "storage" in source or "base_dir" in source:  # the second is from before 2.4
        new.setdefault("input_storage", source.get("storage") or {"base_dir": source.get("base_dir", "input")})
    if "base_dir" in _section(new.get("cache")):
        new["cache"] = {"storage": {"base_dir": new["cache"]["base_dir"]}}
    store = _section(_section(new.get("vector_store")).get("default_vector_store"))
    if store:
        container = store.get("container_name", "default")
        schema = {field: {"index_name": f"{container}-{table}"} for field, table in _EMBEDDED.items()}
        new["vector_store"] = {**store, "index_schema": schema}
    return new


def table_names(field: str) -> tuple[str, str]:
    """Return what 3.x and 2.x call a table of vectors, unless told otherwise."""
    return field, f"default-{_EMBEDDED[field]}"


def _section(value: object) -> JsonObject:
    return value if isinstance(value, dict) else {}


def _model_id(name: object) -> str:
    return "default_completion_model" if name == "default_chat_model" else str(name)


def _rename_model_ids(name: str, section: object) -> object:
    if not isinstance(section, dict):
        return section
    renamed = "embedding_model_id" if name == "embed_text" else "completion_model_id"
    return dict(
        (renamed, _model_id(value)) if key in ("model_id", "chat_model_id") else (key, value)
        for key, value in section.items()
    )


def _model(old: JsonObject) -> JsonObject:
    azure = str(old.get("type")).startswith("azure") or old.get("model_provider") == "azure"
    new = {key: old[key] for key in _SAME if key in old}
    new["model_provider"] = "azure" if azure else old.get("model_provider", "openai")
    new["auth_method"] = old.get("auth_type", "api_key")
    new["call_args"] = {key: old[key] for key in _CALL_ARGUMENTS if key in old}
    if azure and "deployment_name" in old:
        new["azure_deployment_name"] = old["deployment_name"]
    retries = old.get("max_retries")
    if isinstance(retries, int) and retries > 1:
        new["retry"] = {"type": "exponential_backoff", "max_retries": retries}
    limits = {f"{unit}_per_period": old.get(f"{unit}_per_minute") for unit in ("requests", "tokens")}
    limits = {key: value for key, value in limits.items() if isinstance(value, int) and value > 0}
    if limits:
        new["rate_limit"] = {"type": "sliding_window", "period_in_seconds": 60, **limits}
    return new
