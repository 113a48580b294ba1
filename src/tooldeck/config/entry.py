"""One server, as every dialect's entry is understood."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, Self, runtime_checkable
from urllib.parse import urlsplit

from tooldeck.config.arguments import FixedArgument

TransportName = Literal["stdio", "sse", "streamable_http", "in_process"]
Approval = Literal["allow", "ask", "never"]
Effect = Literal["read", "write", "destructive", "unknown"]
SessionKind = Literal["shared", "user", "thread"]
STRICTEST_FIRST: tuple[Approval, ...] = ("never", "ask", "allow")
MILDEST_FIRST: tuple[Effect, ...] = ("read", "unknown", "write", "destructive")
STATED_EFFECTS: tuple[Effect, ...] = ("destructive", "write", "read")  # those that a user may give, strictest first


@runtime_checkable
class ServerObject(Protocol):
    """A FastMCP, the SDK's or the fastmcp package's, told by its shape so that neither need be imported."""

    @property
    def name(self) -> str: ...
    @property
    def add_tool(self) -> object: ...
    @property
    def run(self) -> object: ...


def lasting_name(server: ServerObject) -> str:
    """Return a name that is the same in another process. The fastmcp package makes one up if given none."""
    return re.sub(r"^FastMCP-[\da-f]{4}$", "FastMCP", server.name)


def ends_in_sse(url: str) -> bool:
    """Return whether a URL's path is the usual one of the SSE transport."""
    return re.split(r"[?#]", url)[0].rstrip("/").endswith("/sse")


class Rule(NamedTuple):
    """What happens to the tools that a glob matches."""

    glob: str
    approval: Approval


class EffectRule(NamedTuple):
    """What the user says that the tools which a glob matches do."""

    glob: str
    effect: Effect


@dataclass(frozen=True)
class Restrictions:
    """What a config says of a server's tools. `toolbox.policy` applies it."""

    allow_lists: tuple[tuple[str, ...], ...] = ()  # a tool must be on every one
    excluded: tuple[str, ...] = ()
    approval: tuple[Rule, ...] = ()  # the first that matches decides
    effects: tuple[EffectRule, ...] = ()  # likewise
    client_rules: tuple[tuple[Rule, ...], ...] = ()  # from outside the entry; each list's first match may narrow
    read_only: bool = False
    unenforced: tuple[str, ...] = ()  # keys


@dataclass(frozen=True, repr=False)  # the fields hold keys
class ServerEntry:
    """How to reach one server, and what it may do."""

    name: str
    transport: TransportName = "stdio"
    enabled: bool = True
    required: bool = False
    is_optional: bool = False
    problem: str | None = None  # why it cannot be started
    is_dormant: bool = False  # the problem is expected, so it is mentioned only to a task that needs the server
    unset_variable: str = ""  # its name, if that is the problem
    label: str = ""  # the display name, where the key is a random id
    revision: int = field(default=0, compare=False)  # tells it from the entries of its name before a reload

    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    cwd: Path = Path()

    url: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    transport_is_guess: bool = False  # if so, the other remote transport is tried too
    oauth: dict[str, str] = field(default_factory=dict)  # client_id, client_secret and scope, where given
    connection: dict[str, object] = field(default_factory=dict)  # Python objects for the adapters, such as `auth`

    server: ServerObject | None = None  # for one that runs in this process

    startup_timeout: float = 30
    tool_timeout: float = 120
    restrictions: Restrictions = Restrictions()
    arguments: tuple[FixedArgument, ...] = ()  # of its tools
    roots: tuple[Path, ...] = ()
    sampling: bool = False
    parallel: bool = False  # if so, the calls of one reply need not keep their order
    is_guarded: bool = True  # if not, its results count as the user's own words
    protocol: str = ""  # the revision of MCP to speak, if the config names one

    session: SessionKind | None = None  # unless it says, each user has one, and runs with no user share another
    user_variables: tuple[str, ...] = ()  # the NAME of each ${user.NAME}
    user_id_variables: tuple[str, ...] = ()  # the server's variables that get the user's id, if the run has a user
    max_sessions: int = 100
    idle_timeout: float = 600
    # Whose it is, once `callers.entry_for` has filled it in.
    session_user: str | None = None
    user: str | None = None  # whose login it has; None for the entry's own, which serves every user as its keys do
    thread: str | None = None
    credentials: tuple[str, ...] = ()

    @property
    def key(self) -> tuple[str, int]:
        """The name and revision, which tell it from every other entry that a Toolbox has had."""
        return self.name, self.revision

    @property
    def is_personal(self) -> bool:
        """Whether its session is one caller's own, or it serves nobody until it is filled in for one."""
        return self.session in ("user", "thread") or bool(self.user_variables) or self.session_user is not None

    @property
    def keeps_users_apart(self) -> bool:
        """Whether a run that has a user gets a session that no other user has."""
        return self.session != "shared" or bool(self.user_variables or self.user_id_variables)

    @property
    def has_own_key(self) -> bool:
        """Whether the config says how to authenticate, so that OAuth is not used."""
        return bool(urlsplit(self.url).username) or "authorization" in map(str.lower, self.headers)

    @property
    def is_usable(self) -> bool:
        """Whether there is any point in starting it."""
        return self.enabled and not self.problem

    def other_ways(self) -> list[Self]:
        """Return what to try if the transport was a wrong guess: the other one, here and at its usual path."""
        other: TransportName = "streamable_http" if self.transport == "sse" else "sse"
        path = "/sse" if other == "sse" else "/mcp"
        moved = re.sub(r"^(\w+://[^?#]+)/(?:sse|mcp)/?(?=[?#]|$)", rf"\1{path}", self.url)
        return [replace(self, transport=other, url=url) for url in dict.fromkeys([self.url, moved])]
