"""Expands the variable syntaxes of every config dialect."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tooldeck import secrets
from tooldeck.config.callers import OPTIONAL_USER_ID, USER_VARIABLE
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import Json
from tooldeck.text import read_text

_BRACED = r"\$\{(?P<braced>(?:[^{}$]|\$(?!\{)|\$\{[^{}]*\})*+)\}"
_REFERENCE = re.compile(
    r"\$?\{\{ *(?:secrets\.|inputs\.|(?=LIBRECHAT_))(?P<hosted>\w+) *\}\}"  # Continue, LibreChat
    r"|\{(?P<prefixed>(?:env|file):[^{}\s]+)\}"  # OpenCode
    rf"|{_BRACED}|(?P<broken>\$\{{)|\$(?P<bare>[A-Z_][A-Z0-9_]*)\b|%(?P<windows>[A-Za-z_]\w{{2,}})%"
)
# After the name may come a shell's message or default, or fast-agent's default. An editor's prefix is lower-case.
_ENVIRONMENT = re.compile(r"(?:env:|process\.env\.)?([A-Za-z_]\w*)(?::\?.*|(?::?-|(?<=[A-Z\d]):)(.*))?", re.DOTALL)
_ECHO = re.compile(r"""\$\(echo "?\$\{?(\w+)\}?"?\)""")


class UnsetVariable(ConfigError):
    """A variable that an entry needs has no value."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name  # empty for an editor's input


@dataclass(frozen=True)
class Variables:
    """Looks a name up in the editors' built-in names, then the environment, then `env_file`."""

    workspace: Path
    inputs: Mapping[str, Mapping[str, Json]] = field(default_factory=dict)  # VS Code's prompts, by id
    env_file: Mapping[str, str] = field(default_factory=dict)
    own: Mapping[str, str] = field(default_factory=dict)  # the entry's "env", for a name that has no other value
    prompted: tuple[str, ...] = ()  # LibreChat's {{NAME}}, which it asks each user for
    kept: frozenset[str] = frozenset()  # ${NAME}s that the server fills in itself
    has_commands: bool = False  # whether $(...) means a shell's output, as in Crush

    def expand(self, text: str) -> str:
        """Fill in the variables, without expanding their values again. Raises ConfigError if one has no value."""
        for name in self.prompted:
            text = text.replace("{{" + name + "}}", "${" + name + "}")
        if self.has_commands:
            text = _ECHO.sub(r"${\1}", text)
            if "$(" in text:
                raise ConfigError("$(...) needs a shell, which tooldeck never runs. Use ${NAME} or ${file:path}.")
        return _REFERENCE.sub(self._replace, text)

    def path(self, text: str) -> Path:
        """Return the path that a text names, from the workspace. Raises ConfigError."""
        return self.workspace / Path(self.expand(text)).expanduser()

    def require(self, name: str) -> str:
        """Return the value. Raises ConfigError if there is none."""
        value = self.get(name) or self.own.get(name)
        if not value:
            raise UnsetVariable(f"{name} is not set. Set it in the environment or in .env.", name)
        return value

    def get(self, name: str) -> str | None:
        """Return the value, or None if it is unset or empty. A secret's is masked from then on."""
        value = self._built_in(name) or os.environ.get(name) or self.env_file.get(name) or None
        if value:
            secrets.remember_named({name: value})
        return value

    def _replace(self, match: re.Match[str]) -> str:
        if match["broken"]:
            raise ConfigError('a "${" is never closed. Write variables as ${NAME}.')
        if match["braced"] in self.kept or USER_VARIABLE.fullmatch(match[0]):
            return match[0]
        if match["hosted"]:
            return self.require(match["hosted"])
        if match["prefixed"]:
            return self._braced(match["prefixed"])
        if match["braced"] is not None:
            return self._braced(match["braced"])
        # $NAME and %NAME% also occur in passwords, URLs and scripts, so an unset one counts only where it stands alone.
        name, before = match["bare"] or match["windows"], match.string[: match.start()]
        if match.end() == len(match.string) and re.fullmatch(r"(\w+ |\S*=)?", before):
            return self.require(name)
        return self.get(name) or match[0]

    def _braced(self, body: str) -> str:
        kind, _, rest = body.partition(":")
        if body == "/":
            return os.sep
        if kind == "input":
            return self._input(rest)
        if kind == "file":
            value = read_text(self.workspace / Path(rest).expanduser(), max_bytes=64 * 1024, western=False).strip()
            secrets.remember(value)
            return value
        found = _ENVIRONMENT.fullmatch(body)
        if f"${{{body}}}" == OPTIONAL_USER_ID:
            raise ConfigError(f'{OPTIONAL_USER_ID} must be a whole value in "env". Elsewhere, use ${{user.id}}.')
        if body.startswith("user."):
            raise ConfigError(f"${{{body}}} must be just ${{user.NAME}}. A default would lend one user's key to all.")
        if not found:
            raise ConfigError(f"${{{body}}} is a variable that only its editor knows. Use ${{NAME}} or the value.")
        name, default = found.groups()
        return self.require(name) if default is None else self.get(name) or self.expand(default)

    def _input(self, input_id: str) -> str:
        """Return an input's value. VS Code asks in a dialog; here it comes from the variable of the same name."""
        name, declared = re.sub(r"\W", "_", input_id).upper(), self.inputs.get(input_id, {})
        value = self.get(name) or self.get(input_id) or str(declared.get("default", ""))
        if not value:
            raise UnsetVariable(f'the input "{input_id}" has no value. Set {name} in the environment or in .env.')
        if declared.get("password"):
            secrets.remember(value)
        return value

    def _built_in(self, name: str) -> str | None:
        match name:
            case "workspaceFolder" | "workspaceRoot" | "CLAUDE_PROJECT_DIR" | "CLAUDE_PLUGIN_ROOT" | "extensionPath":
                return str(self.workspace)
            case "workspaceFolderBasename":
                return self.workspace.name
            case "userHome":
                return str(Path.home())
            case "cwd":
                return str(Path.cwd())
            case "pathSeparator":
                return os.sep
        return None
