"""Stand-ins and helpers shared by the tests and the benchmarks."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def set_variables(monkeypatch, variables):
    """Set them for this test and its children. Usually they are a stand-in's `environment`."""
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
