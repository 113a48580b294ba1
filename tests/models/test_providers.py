import pytest
from support import providers, set_variables
from support.model import KEY, ScriptedModel, call, script
from support.servers import raw

from tooldeck import Agent, ConfigError
from tooldeck.models.providers import choose_provider

AZURE = {"AZURE_OPENAI_API_KEY": KEY, "AZURE_OPENAI_ENDPOINT": "{origin}/", "AZURE_OPENAI_DEPLOYMENT": "mine"}
CASES = {
    "openai": (ScriptedModel, None, {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": "{origin}/v1"}),
    "dashscope": (providers.DashScope, None, {"DASHSCOPE_API_KEY": KEY, "DASHSCOPE_BASE_URL": "{origin}/v1"}),
    "deepseek": (providers.DeepSeek, "deepseek:", {"DEEPSEEK_API_KEY": KEY, "DEEPSEEK_BASE_URL": "{origin}"}),
    "gemini": (providers.Gemini, "gemini:g", {"GEMINI_API_KEY": KEY, "GEMINI_BASE_URL": "{origin}/openai/"}),
    "ollama": (providers.Ollama, "ollama:qwen3:4b", {"OLLAMA_BASE_URL": "{origin}/v1"}),
    "azure": (providers.Azure, None, AZURE),
    "azure classic": (providers.Azure, None, {**AZURE, "OPENAI_API_VERSION": "2024-10-21"}),
}


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_parallel_calls_a_second_turn_and_structured_output(name, streaming, lab_box, monkeypatch):
    endpoint, spec, settings = CASES[name]
    steps = [call("add", a=1, b=2), call("echo", text="北京")], [call("add", a=3, b=4)]
    with endpoint() as model:
        for setting, value in settings.items():
            monkeypatch.setenv(setting, value.format(origin=model.origin))
        with Agent(lab_box, model=spec, streaming=streaming, temperature=0.2, max_tokens=99, tool_tokens=9999) as agent:
            first = agent.run(script(*steps), thread_id="t")
            second = agent.run(script([call("final_answer", n=1)]), thread_id="t", output_type={"required": ["n"]})
    assert (first.error, first.answer, first.usage.output_tokens) == (None, "3\n北京\n7", 21)
    assert (second.error, second.output) == (None, {"n": 1})
    assert len(model.refusals) <= 2  # each lesson is learnt once


def test_a_long_description_reaches_ollama_whole(monkeypatch):
    description = "word " * 400 + "end"
    with providers.Ollama() as model:
        monkeypatch.setenv("OLLAMA_BASE_URL", model.url)
        with Agent({"s": raw({"name": "t", "description": description, "inputSchema": {}})}, model="ollama:q") as agent:
            assert agent.run("hi").ok
    assert model.requests[0]["tools"][0]["function"]["description"] == description


@pytest.mark.parametrize(
    ("settings", "spec", "expected"),
    [
        ({"DASHSCOPE_API_KEY": "k"}, None, ("dashscope", "qwen-plus")),
        ({"OPENAI_API_KEY": "k", "DASHSCOPE_API_KEY": "k", "MODEL": "qwen-max"}, None, ("dashscope", "qwen-max")),
        ({"OPENAI_API_KEY": "k", "MODEL": "a", "TOOLDECK_MODEL": "b"}, None, ("openai", "b")),
        ({"OPENAI_BASE_URL": "http://127.0.0.1:9/v1", "TOOLDECK_MODEL": "b"}, "qwen3:8b", ("openai", "qwen3:8b")),
        ({}, "local:a/b.gguf", ("local", "a/b.gguf")),
    ],
)
def test_choice(settings, spec, expected, monkeypatch):
    set_variables(monkeypatch, settings)
    provider = choose_provider(spec)
    assert (provider.name, provider.model) == expected


def test_mistakes_name_their_setting():
    with pytest.raises(ConfigError, match=r"(?s)OPENAI_API_KEY.*DASHSCOPE_API_KEY.*AZURE.*--model local"):
        Agent({})
    deferred = Agent({}, model="gemini:g", fallback_model="deepseek:d", defer_model_check=True)
    with pytest.raises(ConfigError, match="Set GEMINI_API_KEY"):
        deferred.run("Hi")
    with pytest.raises(ConfigError, match="Set GEMINI_API_KEY"):
        Agent({}, model="gemini:g")
    with pytest.raises(ConfigError, match="--model ollama:NAME"):
        Agent({}, model="ollama:")
