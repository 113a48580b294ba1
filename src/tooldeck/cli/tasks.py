"""`run`, `chat`, `approve` and `deny`: give the agent tasks, and decide the calls that they pause at."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from tooldeck.cli import options, remote
from tooldeck.cli.options import AgentFlags, OnBehalf, ThreadId, with_agent_flags
from tooldeck.cli.terminal import display
from tooldeck.cli.terminal.piped import read_piped
from tooldeck.errors import ConfigError
from tooldeck.text import encodable

if TYPE_CHECKING:
    from tooldeck.agent.options import RunOptions
    from tooldeck.agent.result import Result
    from tooldeck.media.attached import File

Words = Annotated[
    list[str] | None,
    typer.Argument(metavar="[TASK]", help="What to do. Piped input joins it; add - to wait for that however long."),
]
Template = Annotated[str | None, typer.Option("--template", "-t", help="A template: its name, file or a question.")]
Variables = Annotated[list[str] | None, typer.Option("--var", metavar="NAME=VALUE", help="Fill in a {NAME}.")]
Files = Annotated[
    list[Path] | None, typer.Option("--file", "-f", help="An image, PDF, Word or text file to go with the task.")
]
Url = Annotated[str | None, typer.Option("--url", help="Send the task to a running `tooldeck serve`.")]
Calls = Annotated[
    list[str] | None, typer.Option("--call", metavar="ID", help="Decide only this call. Default: all that wait.")
]
PausedConfig = Annotated[
    Path | None, typer.Option("--config", "-c", help="Default: the config that the run paused with.")
]


@with_agent_flags()
def run(
    *,
    words: Words = None,
    template: Template = None,
    var: Variables = None,
    file: Files = None,
    schema: options.Schema = None,
    thread: options.Thread = None,
    user: options.User = None,
    credential: options.Credentials = None,
    config: options.Config = None,
    flags: AgentFlags,
    url: Url = None,
    as_json: options.AsJson = False,
    verbose: options.Verbose = False,
) -> None:
    """Do one task.

    Exits with 0 for an answer, 1 for a failed run, 2 for a mistake in set-up, 3 when a call waits for approval, and 4
    at the limit of steps, tokens or time.
    """
    if url is not None:
        remote.refuse_flags(flags, config=config, verbose=verbose)
    behalf, variables = OnBehalf(user, credential), _variables(var)
    output_schema = options.read_schema(schema) if schema else None
    task = " ".join(word for word in words or () if word != "-").strip()
    piped = read_piped(expected="-" in (words or ()) or not (task or template or file))
    files: list[File] = [*(file or ())]
    if isinstance(piped, bytes):
        files, piped = [*files, ("piped input", piped)], ""
    if not (task or template or piped or files):
        raise ConfigError('Say what to do, as in: tooldeck run "What is 201 * 419?"')
    text, variables = _joined(task, piped, template, variables)
    chosen: RunOptions = {"template": template, "variables": variables, "thread_id": thread, "files": files or None}
    if url is not None:
        request = {"task": text, "output_schema": output_schema, **chosen, **behalf.options, **flags.arguments()}
        result = remote.run(url, request)
        display.report(result, as_json=as_json, how_to_resume=remote.how_to_resume(url, result, user), user=user)
    else:
        from tooldeck.cli.terminal import turns
        from tooldeck.prompts.library import split_language
        from tooldeck.prompts.template import program_beside

        has_program = bool(template and program_beside(Path(split_language(template)[0])))
        with flags.make_agent(config, has_program=has_program) as agent:
            front = turns.front_end(flags, behalf, as_json=as_json, show_text=output_schema is None)
            result = front.run(agent, text, chosen | {"output_type": output_schema})
    _exit_with(result, user, is_remote=url is not None)


@with_agent_flags()
def chat(
    *,
    file: Files = None,
    thread: options.Thread = None,
    user: options.User = None,
    credential: options.Credentials = None,
    config: options.Config = None,
    flags: AgentFlags,
    verbose: options.Verbose = False,
) -> None:
    """Talk with the agent. The conversation is kept as a thread; /help lists the commands."""
    from tooldeck.cli.terminal import turns
    from tooldeck.cli.terminal.conversation import Conversation

    behalf = OnBehalf(user, credential)
    with flags.make_agent(config) as agent:
        conversation = Conversation(agent, turns.front_end(flags, behalf), thread)
        for path in file or ():
            conversation.attach(path)
        conversation.hold()


def approve(
    thread: ThreadId,
    call: Calls = None,
    user: options.User = None,
    credential: options.Credentials = None,
    config: PausedConfig = None,
    model: options.Model = None,
    yes: options.Yes = False,
    as_json: options.AsJson = False,
    verbose: options.Verbose = False,
) -> None:
    """Run the calls that a paused thread waits for, and finish its task."""
    answers = dict.fromkeys(call, True) if call else True
    _resume(thread, answers, "", config, AgentFlags(model=model, yes=yes), OnBehalf(user, credential), as_json=as_json)


def deny(
    thread: ThreadId,
    reason: Annotated[str, typer.Option(help="Why not, for the model.", show_default=False)] = "",
    call: Calls = None,
    user: options.User = None,
    credential: options.Credentials = None,
    config: PausedConfig = None,
    model: options.Model = None,
    as_json: options.AsJson = False,
    verbose: options.Verbose = False,
) -> None:
    """Refuse the calls that a paused thread waits for, and let the model go on without them."""
    answers = dict.fromkeys(call, False) if call else False
    _resume(thread, answers, reason, config, AgentFlags(model=model), OnBehalf(user, credential), as_json=as_json)


def _resume(
    thread_id: str,
    answers: bool | dict[str, bool],
    reason: str,
    config: Path | None,
    flags: AgentFlags,
    behalf: OnBehalf,
    *,
    as_json: bool,
) -> None:
    from tooldeck.cli.terminal import turns
    from tooldeck.threads.store import Store

    with contextlib.closing(Store()) as store:
        paused = store.of(behalf.user).find(thread_id).pause
    own = paused and paused.origin["config"]
    if config is None and own and Path(own).is_file():
        config = Path(own)
    with flags.make_agent(config, has_program=bool(paused and paused.in_program)) as agent:
        front = turns.front_end(flags, behalf, as_json=as_json, show_text=paused is None or paused.schema is None)
        result = front.resume(agent, thread_id, answers, encodable(reason))
    _exit_with(result, behalf.user)


def _exit_with(result: "Result", user: str | None, *, is_remote: bool = False) -> NoReturn:
    if result.record_id and result.status in ("error", "limit"):
        words = [result.record_id] if user is None else [result.record_id, "--user", user]
        where = ", on the server" if is_remote else ""
        display.tell(f"To see what happened{where}: tooldeck threads show {display.quoted(words)}")
    raise typer.Exit(options.EXIT_CODES[result.status])


def _joined(
    task: str, piped: str, template: str | None, variables: dict[str, str] | None
) -> tuple[str | None, dict[str, str] | None]:
    if piped and task and variables and not template:  # as a value, its braces stay text
        return f"{task}\n\n{{piped_input}}", variables | {"piped_input": piped}
    return "\n\n".join(filter(None, [task, piped])) or None, variables


def _variables(pairs: list[str] | None) -> dict[str, str] | None:
    variables = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not (equals and name.strip()):
            raise ConfigError(f'--var takes NAME=VALUE, such as city=Oslo, not "{pair}".')
        variables[name.strip()] = value
    return variables or None
