"""How a stdio server is started: its program, its environment and, on Windows, its command line."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from tooldeck.config.entry import ServerEntry
from tooldeck.errors import ConfigError
from tooldeck.secrets import is_secret_name

# Enough to find programs, files, a proxy and certificates. Never the model's key.
_ESSENTIAL = """PATH HOME USER LOGNAME SHELL TERM LANG LC_ALL TZ TMPDIR DISPLAY
HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS
APPDATA COMSPEC HOMEDRIVE HOMEPATH LOCALAPPDATA PATHEXT PROCESSOR_ARCHITECTURE PROGRAMFILES SYSTEMDRIVE SYSTEMROOT TEMP
TMP USERNAME USERPROFILE""".split()  # noqa: SIM905
# Where launchers find their daemons, registries, caches and runtimes. npx sets `call` and `package` for its own child.
_LAUNCHER_SETTING = re.compile(
    r"(DOCKER|PODMAN|CONTAINERS?|XDG|UV|PIP|PIPX|PYENV|NVM|FNM|VOLTA|PNPM|YARN|COREPACK|BUN|DENO|ASDF|MISE|DOTNET"
    r"|JBANG|PLAYWRIGHT|PUPPETEER|MCP_REMOTE)_\w+|NPM_CONFIG_(?!CALL$|PACKAGE$).+|(JAVA|MAVEN|GRADLE_USER|CARGO|RUSTUP)_HOME"
    r"|GO(PATH|ROOT|PROXY|CACHE|MODCACHE)|NODE_PATH|CURL_CA_BUNDLE|WAYLAND_DISPLAY|XAUTHORITY|WINDIR|PROGRAMDATA"
    r"|PROGRAMFILES\(X86\)"
)
_CREDENTIAL_NAME = re.compile(r"(?<!X)AUTH|TOKEN|SECRET|PASS|CREDENTIAL|OTP|_PWD|_PAT$|_KEY")
_CREDENTIAL_IN_URL = re.compile(r"(?<!ssh)://[^/\s]*@|://[^/\s]*:[^/\s]*@|://\S*\?")
_INSTALL = {
    "npx": "Install Node.js, which provides it.",
    "node": "Install Node.js.",
    "uvx": "Install it with: pip install uv",
    "uv": "Install it with: pip install uv",
    "docker": "Install Docker.",
}
BATCH_FILES = (".cmd", ".bat")


def environment_for(entry: ServerEntry) -> dict[str, str]:
    """Return the entry's own variables, over those of ours that are no secret and that it may need."""
    inherited = {name: value for name, value in os.environ.items() if _is_inherited(name.upper(), value)}
    return {**inherited, "PYTHONIOENCODING": "utf-8", **entry.env}


def find_program(entry: ServerEntry) -> str:
    """Return the full path of the entry's command. Raises ConfigError."""
    command = os.path.expanduser(entry.command)  # noqa: PTH111 - a Path would lose the "./"
    if not entry.cwd.is_dir():
        raise ConfigError(f'its folder {entry.cwd} does not exist. Correct "cwd".')
    own = _own_folders(entry)
    if command == "python":
        return _which(command, own) or sys.executable
    if os.path.dirname(command):  # noqa: PTH120
        command = str(entry.cwd / command)
    ours = [] if "PATH" in entry.env else os.get_exec_path()
    # Programs installed beside this interpreter are found even when its venv is not activated.
    found = _which(command, [*own, *ours, str(Path(sys.executable).parent)])
    if found:
        return found
    if os.path.isfile(command):  # noqa: PTH113
        raise ConfigError(f'{command} is not executable. Put its interpreter in "command" and the file in "args".')
    advice = _INSTALL.get(command, 'Install it, or give its full path as "command".')
    raise ConfigError(f'the command "{command}" was not found on PATH. {advice}')


def windows_names(command: str) -> list[str]:
    """Return the file names that a command may have on Windows.

    Never the name alone: beside npx.cmd, Node.js installs a shell script `npx` that Windows cannot start.
    """
    endings = (".exe", ".com", *BATCH_FILES)
    return [command] if command.lower().endswith(endings) else [command + ending for ending in endings]


def batch_command_line(words: Sequence[str]) -> str:
    """Quote a batch file's command line.

    cmd.exe runs a batch file, and would split an unquoted word at `&` and expand `%NAME%`. Raises ConfigError.
    """
    if any("\n" in word or "\r" in word for word in words):
        raise ConfigError('an argument has a line break, which Windows cannot pass to a batch file. Mend "args".')
    return " ".join(map(_quoted_for_cmd, words))


def _quoted_for_cmd(word: str) -> str:
    if re.fullmatch(r"[\w@/:.+-]+", word):
        return word
    word = re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '""')
    return '"' + word.replace("%", "%%cd:~,%") + '"'  # %cd:~,% is empty, and keeps a name from being read


def _is_inherited(name: str, value: str) -> bool:
    if name in _ESSENTIAL:
        return True
    is_secret = is_secret_name(name) or _CREDENTIAL_NAME.search(name) or _CREDENTIAL_IN_URL.search(value)
    return bool(_LAUNCHER_SETTING.fullmatch(name)) and not is_secret


def _own_folders(entry: ServerEntry) -> list[str]:
    """Return the folders of the environment and the PATH that the entry names."""
    roots = [entry.env[name] for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if entry.env.get(name)]
    folders = [Path(root, part) for root in roots for part in ("bin", "Scripts", "")]
    folders += [Path(folder) for folder in entry.env.get("PATH", "").split(os.pathsep) if folder]
    return [str(entry.cwd / folder.expanduser()) for folder in folders]


def _which(command: str, folders: Sequence[str]) -> str | None:
    names = windows_names(command) if sys.platform == "win32" else [command]
    found = (shutil.which(str(Path(folder, name).absolute())) for folder in folders for name in names)
    return next(filter(None, found), None)
