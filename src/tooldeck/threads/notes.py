"""Every key that tooldeck stores with a conversation, and how those of earlier formats are upgraded as they are read.

A `Note` goes with a message, a `TurnRecord` with a task, and the rest in the thread's own row. All are plain JSON when
stored, so that a parent graph's checkpointer can keep them too.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NotRequired, Self, TypedDict

from tooldeck.codes import Meaning
from tooldeck.config.entry import Effect
from tooldeck.jsontypes import Json, JsonObject

NOTE_KEY = "tooldeck"  # in a message's response_metadata
RECORD_KEY = "tooldeck_turn"  # in a task's response_metadata; a task is told by having no Note but its `arguments`
FILES_KEY = "files"  # in a task's additional_kwargs

RanBy = Literal["agent", "program", "both"]
SourceKind = Literal["user", "result", "files", "summary", "answer"]
CallState = Literal[
    "waiting",  # for its turn, or for a decision
    "sent",  # it is written down, and has no result yet
    "done",
    "failed",  # its tool or its server reported an error
    "unknown",  # it was sent and no result came, so it may or may not have had effects
    "denied",  # by whoever was asked to approve it
    "unsent",  # tooldeck refused it, or the turn ended before it was sent
    "duplicate",  # it was not sent, because the task had done the same already
]


class Counters(TypedDict):
    """What a run has used, for whoever takes it up."""

    steps: int
    seconds: float
    usage: JsonObject  # the fields of a Usage
    has_fallen_back: NotRequired[bool]  # the fallback model has taken over for good


class SentCall(TypedDict):
    """What is written down about a call before it is sent."""

    server: str
    tool: str
    effect: NotRequired[Effect]  # since format 3
    fingerprint: NotRequired[str]  # of its tool and arguments; since format 3
    edited: NotRequired[JsonObject]  # its arguments, if whoever approved it changed them


class Claim(TypedDict):
    """A SentCall, as a parent graph's checkpointer keeps it."""

    token: str  # tells the process that wrote it from another that resumed the graph at the same time
    call: SentCall


class SubgraphCall(TypedDict):
    """One stage of a write that was made inside a subgraph."""

    id: str  # the same at each stage; for a "duplicate", that of the write which answered it
    call: JsonObject  # its `id`, `name` and `args`
    sent: SentCall
    state: CallState
    result: str


class SubgraphStart(TypedDict):
    """Where a run inside a subgraph keeps its checkpoints."""

    place: str  # a digest of its node, step, branch and user, which are the same in every attempt
    task: str  # a digest of that place and the task in those checkpoints
    number: int  # higher for a later start
    kept_at: list[str]  # a path: its own, or that of the run in another attempt which it goes on from


class SubgraphRun(TypedDict):
    """A run inside a subgraph, or one of its writes, kept with the outermost graph's checkpoint; since format 3."""

    task: str  # a digest of the task and of the node that had it
    path: list[str]  # outermost first: each task around it, followed by the number of the subgraph that it started
    execution: str  # another each time that the outermost of those tasks is resumed
    attempts: list[str]  # tells the attempt that each of those tasks was in
    made: NotRequired[SubgraphCall]
    start: NotRequired[SubgraphStart]


class WaitingCall(TypedDict):
    """A call that a paused thread waits at."""

    id: str
    server: str
    tool: str
    arguments: JsonObject
    reason: NotRequired[str]  # why a person must see it
    fixed: NotRequired[JsonObject]  # those of its arguments that are fixed, as they were shown; since format 3


class StoredArgument(TypedDict):
    """An argument that a run's caller fixed; since format 3."""

    pattern: str
    name: str
    shown: Json  # its value, with any secret hidden
    is_hidden: bool  # if so, a resume must give it again


class ShownTool(TypedDict):
    """What a waiting call's tool was when the call was shown; since format 3."""

    description: str
    parameters: str  # a digest of their schema
    effect: Effect


class CallDetails(TypedDict):
    """What a page needs to explain a waiting call, and to let a person edit it; since format 3."""

    parameters: JsonObject  # the JSON Schema of the arguments that are not fixed
    is_repeat: bool  # an earlier turn made the same call, and its outcome is unknown
    earlier_tool: ShownTool | None  # what its tool was when it was shown before, if that has changed


class SuspectValue(TypedDict):
    """A value for which the guard holds a call; since format 3."""

    value: str
    source: SourceKind | None  # None if it is not written in anything that was read
    name: str  # of the tool or the files
    call_id: str | None  # of the call whose result has it


class Summary(TypedDict):
    """What a model is sent in place of a conversation's oldest turns."""

    text: str
    until: int  # the position of the first message that it does not cover


class NotedSummary(TypedDict):
    """A summary among a parent graph's messages, whose positions may change."""

    text: str
    through: str | None  # the id of the last message that it covers


class FileRecord(TypedDict):
    """A file that came with a task. Its content follows the task's text, which is the message's first block."""

    name: str
    digest: NotRequired[str]  # of its content; since format 3
    result_id: NotRequired[str]  # under which the rest can be read, if the message has only its first page
    whole: NotRequired[str]  # its whole text then, in a thread; since format 3


class FilledTemplate(TypedDict):
    """The template that a task was made from."""

    template: str
    variables: dict[str, str]
    added: str | None  # the words that came with it


class AskedQuestion(TypedDict):
    """A question that a server asked during a turn. The answer is not kept."""

    question: JsonObject
    state: Literal["open", "answered", "declined"]
    reason: NotRequired[str | None]  # why it was declined, unless by the user
    after: str  # the id of the call that had last begun


class Origin(TypedDict):
    """Where a run paused. A server's name means another server in another config."""

    folder: str
    config: str | None
    servers: dict[str, str]  # a fingerprint of each waiting call's entry, by its name


@dataclass(frozen=True, kw_only=True)
class Note:
    """What tooldeck records about a message. Only the fields that differ from their defaults are stored."""

    # On what tooldeck itself says to the model:
    correction: bool = False  # it tells the model what was wrong with a reply
    refusal: bool = False  # it sends the model back to work, after an answer that was not accepted
    asks_opinion: bool = False  # it is the guard's request for a second opinion, which is never stored
    filler: bool = False  # it is there only because providers want the user and the model to take turns

    # On a task:
    arguments: Sequence[StoredArgument] = ()  # those that its caller fixed, if it has a thread; since format 3

    # On a reply:
    model: str | None = None  # which model wrote it
    rejected: bool = False  # it was not accepted, and nothing in it ran
    incomplete: bool = False  # it was cut short, or declines the task, so it is no answer
    turn_refused: bool = False  # a provider's filter refused its turn, which later requests leave out
    refused_call: str | None = None  # the host's words, if it refused the model's own call
    written_call: Literal["meant", "perhaps"] | None = None  # its text looks like a tool call
    guessed: Sequence[str] = ()  # the tools that it called wrongly without having seen their definitions
    withheld: Sequence[str] = ()  # the tools that the user's middleware took out of its request; since format 3
    held: dict[str, str] | None = None  # by call id, why the guard wants a person to see that call
    suspects: dict[str, list[SuspectValue]] | None = None  # the same, as data
    replaced_ids: Sequence[str | None] = ()  # the ids that its calls came with, where those were taken
    follows: str | None = None  # a digest of the request, to which Claude ties its thoughts
    thought: str = ""  # what was streamed of its reasoning, if it never ended
    summary: NotedSummary | None = None  # made during its step, in a run that has no thread
    estimated_tokens: int = 0  # if its provider counted none; written only up to format 2

    # On a result:
    state: CallState | None = None
    effect: Effect | None = None  # since format 3
    fingerprint: str | None = None  # of the tool and arguments of a call that was sent; since format 3
    server: str = ""  # empty for the user's own tool
    tool: str | None = None  # its server's name for it
    dropped: Sequence[str] = ()  # the fixed arguments that its call gave, which were not sent; since format 3
    edited: JsonObject | None = None  # the arguments that it ran with, if whoever approved it changed them
    interrupted: bool = False  # the turn ended before any result came, so its text is tooldeck's
    follows_denial: bool = False  # it was not sent because a write ahead of it was denied
    fields: Sequence[str] = ()  # for the guard, the short values of its structured content, if its text is not JSON
    seconds: float = 0  # up to format 2, on replies as well
    session: str | None = None  # the id of the session that it went to, by which a restart is noticed
    question_declined: bool = False  # its server asked something meanwhile, while another run was using it
    remarks: Sequence[str] = ()  # what the model is told after its text
    advice: str | None = None  # what a model that repeats itself is told after that
    defined: str | None = None  # the tool whose definition it gives, in place of running a guess
    has_files: bool = False  # its artifact has attachments, though it is no server's

    # On a result that was too long for the model:
    cut: bool = False
    digest: str | None = None  # of the whole text; on a program's round, of the calls that it asked for
    result_id: str | None = None  # under which the rest can be read
    whole: str | None = None  # the whole text, in a thread
    page: str | None = None  # what the model is sent, if the content itself is whole

    # On a program's messages; see agent/programs/journal.py:
    program: str | None = None  # the program's id. The model did not write such a message, and is seldom sent it.
    ran_by: RanBy | None = None  # on those of a template's program; "both" on its hand-over
    round: int | None = None  # on a reply that holds its calls, counted from 0
    begins: JsonObject | None = None  # the program itself, on its first round or on the result of its `run_code`
    counted_as: str | None = None  # the key of its counts, on its hand-over; since format 3
    running: bool = False  # the result of a `run_code` is a placeholder until the program ends
    ran: str | None = None  # the program's id, on that result afterwards
    answers: str | None = None  # as JSON, what the model answered to its questions before this round
    earlier: str | None = None  # the id of the parent's checkpoint that has the rounds before this one
    value: str | None = None  # as JSON, what it gets of a result, where the text does not say
    texts: Sequence[str] | None = None  # of a result with only text: its blocks, or none if its content is its one
    shape: str | None = None  # that value's shape, in words for the model
    today: str | None = None  # the run's date, on a result that is recorded for compiling
    spent: Counters | None = None  # after its questions; written only up to format 2

    @classmethod
    def from_stored(cls, stored: Mapping[str, Json]) -> Self:
        """Read a note. It is done for every message at every step, so the absent fields stay the class's own."""
        read = object.__new__(cls)
        vars(read).update(stored)
        return read

    def to_stored(self) -> JsonObject:
        """Return the fields that differ from their defaults."""
        return {name: value for name, value in vars(self).items() if value != _NOTE_DEFAULTS.get(name, value)}


_NOTE_DEFAULTS = {known.name: known.default for known in dataclasses.fields(Note)}


def upgraded_result(stored: Mapping[str, Json], text: object, *, is_error: bool) -> JsonObject:
    """Give a `state` to a result that has none: one of format 1 or 2, or one that tooldeck did not make."""
    failure, is_unknown = stored.get("failure"), stored.get("outcome_unknown")
    if is_error and failure is None and "tool" in stored and isinstance(text, str):  # format 1 has only its words
        if text.startswith("Interrupted: the user sent a new message"):
            failure = "interrupted"
        elif text.startswith("The user denied this call"):
            failure = "denied"
        is_unknown = is_unknown or text.endswith("may have had effects.")
    state: CallState = "failed" if is_error else "done"
    if is_unknown:
        state = "unknown"
    elif failure in ("denied", "interrupted"):
        state = "denied" if failure == "denied" else "unsent"
    return {**stored, "state": state, "interrupted": failure == "interrupted"}


@dataclass(frozen=True, kw_only=True)
class TurnRecord:
    """What a turn's messages do not say. It is kept with the task, the one message that every turn has."""

    recorded: bool = True  # the ending below is known; it is not while the turn runs, or after a kill
    status: str = "unfinished"  # or the status of its Result
    stopped: bool = False  # by a request to stop it
    error: str | None = None
    error_code: str | None = None
    warnings: Sequence[str] = ()
    meanings: dict[str, Meaning] = field(default_factory=dict)  # of those warnings that have a code; since format 3
    usage: JsonObject = field(default_factory=dict)  # the fields of a Usage
    output: Json = None  # the structured answer
    task: FilledTemplate | None = None
    questions: Sequence[AskedQuestion] = ()
    pauses: int = 0  # how often it has paused; since format 3

    @classmethod
    def from_stored(cls, stored: Mapping[str, Json]) -> Self:
        """Read a record, without any key that it does not know."""
        return cls(**_known_in(cls, stored))


@dataclass(frozen=True, kw_only=True)
class RunDetails:
    """All of a recorded run that a list does not need; since format 3."""

    messages: list[JsonObject]  # of its one turn, as a thread stores them; its task has the TurnRecord
    prompt: str  # the system prompt, without what is added about servers and skills
    model: str
    date: str  # on which it began
    template: str | None = None  # stands for its template's text and project, if that is in a file
    project: str | None = None  # that project's folder, for a command in another to name
    row: JsonObject | None = None  # that template's values, as a program gets them
    schema: JsonObject | None = None  # of its structured answer
    arguments: Sequence[StoredArgument] = ()
    sent: dict[str, SentCall] = field(default_factory=dict)  # as a Thread has them
    servers_down: Sequence[str] = ()
    follows_turns: bool = False  # the model also saw earlier turns, which are not here
    hides_secret: bool = False
    is_abridged: bool = False  # it was too large, so its long texts were cut, and perhaps its middle left out

    @classmethod
    def from_stored(cls, stored: Mapping[str, Json]) -> Self:
        """Read the details, without any key that it does not know. Raises TypeError if they lack any."""
        return cls(**_known_in(cls, stored))


@dataclass(frozen=True, kw_only=True)
class StoredPause:
    """What a resume needs. The fields that have defaults came with format 2."""

    pending: Sequence[WaitingCall]  # the calls that wait for a decision
    origin: Origin
    approved: Sequence[WaitingCall] = ()  # those that wait only for the calls ahead of them
    tools: dict[str, ShownTool] = field(default_factory=dict)  # by call id; since format 3
    details: dict[str, CallDetails] = field(default_factory=dict)  # by call id; since format 3
    edited: Sequence[str] = ()  # the ids of the approved calls whose arguments were changed; since format 3
    # The run's settings:
    prompt: str
    max_steps: int
    timeout: float | None
    servers: Sequence[str]  # those that its template needs
    schema: JsonObject | None  # of its structured answer
    subject: str = ""
    scope: JsonObject = field(default_factory=dict)
    max_total_tokens: int | None = None
    code: bool | None = None
    must_call: Sequence[str] = ()  # since format 3
    skills: Sequence[str] = ()  # the path of each SKILL.md; since format 3
    arguments: Sequence[StoredArgument] = ()  # since format 3
    meta: JsonObject = field(default_factory=dict)  # since format 3
    check_count: int = 0  # of the caller's checks, which cannot be stored; since format 3
    keeps_whole_results: bool = False
    in_program: bool = False  # a template's program made the calls, so going on may need no model


@dataclass
class Thread:
    """A conversation, without its messages. The fields from `pause` on share the column `turn`."""

    id: str
    title: str = ""
    status: str = "unfinished"  # or the status of its last Result
    updated: float = 0
    pause: StoredPause | None = None
    sent: dict[str, SentCall] | None = None  # the latest reply's calls that were written down, by id; since format 2
    counters: Counters | None = None  # of its last turn; up to format 2, only a pause had them
    summary: Summary | None = None
    short_summary: Summary | None = None  # for a request that a provider refuses as too long; since format 3
    first_unknown: int | None = None  # the position of the first write whose outcome is unknown; since format 3
    knows_first_unknown: bool | None = None  # if not, it is older than that field and has not been read whole since
    secrets: list[str] | None = None  # the secret values that its tasks contain, for records to hide; since format 3

    @property
    def pending(self) -> Sequence[WaitingCall]:
        """The calls that wait for a decision."""
        return self.pause.pending if self.pause else ()

    def turn_column(self) -> JsonObject:
        """Return what is stored in the column `turn`."""
        others = {name: getattr(self, name) for name in _BESIDE_THE_PAUSE if getattr(self, name) is not None}
        return {**(vars(self.pause) if self.pause else {}), **others}

    def read_turn_column(self, stored: Mapping[str, Json]) -> None:
        """Take the fields from that column. Raises TypeError if a pause lacks any."""
        for name in _BESIDE_THE_PAUSE:
            setattr(self, name, stored.get(name))
        self.counters = self.counters or stored.get("spent")
        if self.status == "paused":
            given = _known_in(StoredPause, stored)
            given.setdefault("keeps_whole_results", stored.get("is_recorded", False))  # its name in format 2
            self.pause = StoredPause(**given)


_BESIDE_THE_PAUSE = ("sent", "counters", "summary", "short_summary", "first_unknown", "knows_first_unknown", "secrets")


def _known_in(kind: type[TurnRecord | RunDetails | StoredPause], stored: Mapping[str, Json]) -> JsonObject:
    return {known.name: stored[known.name] for known in dataclasses.fields(kind) if known.name in stored}
