"""What one program may use."""

import os
from dataclasses import dataclass, fields
from typing import Self

from tooldeck.errors import ConfigError


@dataclass(frozen=True)
class Limits:
    """Each is also a setting, such as TOOLDECK_PROGRAM_CALLS."""

    seconds: int = 30  # of its own computing, not of waiting for tools
    megabytes: int = 512
    calls: int = 5000

    @classmethod
    def from_environment(cls) -> Self:
        """Read the limits from the environment. Raises ConfigError."""
        given = {}
        for field in fields(cls):
            setting = f"TOOLDECK_PROGRAM_{field.name.upper()}"
            text = os.environ.get(setting, "").strip()
            if not text:
                continue
            if not (text.isdecimal() and 0 < int(text) < 10**9):
                raise ConfigError(f"{setting} must be a whole number above 0.")
            given[field.name] = int(text)
        return cls(**given)
