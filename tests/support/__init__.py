"""Stand-ins and helpers shared by the tests and the benchmarks."""

import os
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

_SETTING = re.compile(
    r"(TOOLDECK|OPENAI|AZURE|DASHSCOPE|DEEPSEEK|GEMINI|OLLAMA|AMAP|OPENWEATHER|IPINFO|LANGSMITH)_|MODEL$"
    r"|(ANTHROPIC|AWS|GOOGLE)_"
)


def developers_settings():
    """The names of the variables, keys among them, that neither a test nor a benchmark should see."""
    return [name for name in os.environ if _SETTING.match(name)]


def drop_developers_settings():
    for name in developers_settings():
        del os.environ[name]


def set_variables(monkeypatch, variables):
    """Set them for this test and its children. Usually they are a stand-in's `environment`."""
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
