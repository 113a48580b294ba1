"""`tooldeck rag`: the knowledge base. Each command imports its part when it runs, since those need the extra."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from tooldeck.cli.options import AsJson
from tooldeck.cli.terminal.display import print_json, tell
from tooldeck.errors import ConfigError
from tooldeck.extras import require_extra
from tooldeck.progress import Progress, TerminalProgress

app = typer.Typer(help="Index your documents and ask them.", no_args_is_help=True, rich_markup_mode=None)

Root = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="The folder with input/. Default: TOOLDECK_RAG_ROOT, else ./ragroot."),
]
Model = Annotated[str | None, typer.Option(help="The chat model, in place of settings.yaml's or the agent's.")]
Question = Annotated[str, typer.Argument(metavar="QUESTION", show_default=False)]
Page = Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The page to write.")]

NOTHING = "Nothing relevant was found in the documents."


@app.command()
def index(
    root: Root = None,
    method: Annotated[
        Literal["standard", "local"] | None,
        typer.Option(help="standard extracts with the chat model; local needs none, and is the default without one."),
    ] = None,
    model: Model = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say how many model calls to expect, and stop.")] = False,
) -> None:
    """Index the documents in input/. Unchanged text costs nothing again."""
    with _session() as progress:
        from tooldeck.rag.index.build import build_index

        build_index(_folder(root), progress, method=method, model=model, dry_run=dry_run)
    if not dry_run:
        status(root)


@app.command()
def search(
    question: Question,
    k: Annotated[int, typer.Option("-k", min=1, max=100, help="How many passages.")] = 5,
    root: Root = None,
    as_json: AsJson = False,
) -> None:
    """Find the best passages, with no chat model."""
    with _session() as progress:
        from tooldeck.rag.knowledge import KnowledgeBase

        passages = KnowledgeBase(_folder(root)).search(question, k, progress)
    if as_json:
        print_json([asdict(passage) for passage in passages])
    elif passages:
        quoted = [f"{passage.source} ({passage.score:.2f})\n{passage.text}" for passage in passages]
        print("\n\n".join(f"[{number}] {text}" for number, text in enumerate(quoted, 1)))
    else:
        print(NOTHING)


@app.command()
def query(
    question: Question,
    method: Annotated[
        Literal["local", "global", "drift", "basic"],
        typer.Option(help="local for particular things, global for themes, drift for both, basic for passages alone."),
    ] = "local",
    response_type: Annotated[str, typer.Option(help="The form of the answer, in words.")] = "Multiple Paragraphs",
    root: Root = None,
    model: Model = None,
) -> None:
    """Have the chat model answer from the documents, with sources."""
    with _session() as progress:
        import asyncio

        from tooldeck.rag.knowledge import KnowledgeBase

        with closing(KnowledgeBase(_folder(root), model)) as knowledge, closing(_Answer(progress)) as answer:
            answered = asyncio.run(knowledge.answer(question, method, response_type, answer, answer.write))
    if not answered:
        print(NOTHING)


@app.command()
def status(root: Root = None, as_json: AsJson = False) -> None:
    """Say what the index holds, and which files have changed since."""
    require_extra("rag", "The knowledge base")
    from tooldeck.rag.status import describe_status, index_status

    found = index_status(_folder(root))
    if as_json:
        print_json(found)
    else:
        print(describe_status(found))


@app.command()
def graph(
    output: Page = Path("graph.html"),
    root: Root = None,
) -> None:
    """Draw the graph as one self-contained HTML page."""
    with _session() as progress:
        from tooldeck.rag.knowledge import KnowledgeBase
        from tooldeck.rag.search.picture import draw

        page = draw(KnowledgeBase(_folder(root)).snapshot(progress))
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(page, encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"Cannot write {output}: {error.strerror}. Choose another file with -o.") from None
    print(output)


def _folder(root: Path | None) -> Path:
    from tooldeck.rag.knowledge import find_root

    return root or find_root()


@contextmanager
def _session() -> Iterator[TerminalProgress]:
    require_extra("rag", "The knowledge base")
    from tooldeck.rag.models import ProviderError

    try:
        with TerminalProgress(owns_terminal=True) as progress:
            yield progress
    except ProviderError as error:
        tell(f"error: {error}")
        raise typer.Exit(1) from None


class _Answer(Progress):
    """Prints an answer as it comes. Once it has begun, it takes the bar's place, and notes wait for its end."""

    def __init__(self, terminal: TerminalProgress) -> None:
        self._terminal = terminal
        self._begun = False
        self._notes: list[str] = []

    def say(self, message: str) -> None:
        if self._begun:
            self._notes.append(message)
        else:
            self._terminal.say(message)

    def step(self, name: str, done: int = 0, total: int | None = None) -> None:
        if not self._begun:
            self._terminal.step(name, done, total)

    def write(self, text: str) -> None:
        self._terminal.hide()
        self._begun = True
        print(text, end="", flush=True)

    def close(self) -> None:
        if self._begun:
            print(flush=True)
        for note in self._notes:
            self._terminal.say(note)
