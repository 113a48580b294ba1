"""An MCP server that searches the user's documents: the index in TOOLDECK_RAG_ROOT, or in ./ragroot."""

import asyncio
import atexit
import functools
import itertools
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

from mcp.types import ToolAnnotations
from pydantic import Field
from transports import Context, FastMCP, serve

from tooldeck.rag.knowledge import KnowledgeBase, Passage, Progress, find_root

NOTHING = (
    "Nothing relevant was found in the documents. You may answer from your own knowledge, "
    "but say that the answer does not come from the documents."
)
PARAGRAPHS = "Multiple Paragraphs"
PROJECT = Path(__file__).resolve().parent.parent


@asynccontextmanager
async def lifespan(_: "FastMCP[None]") -> AsyncIterator[None]:
    """Send whatever a library prints to standard error, while the server runs."""
    sys.stdout = sys.stderr  # the transport has taken the real one by now
    yield


mcp = FastMCP("graphrag", log_level="WARNING", lifespan=lifespan)
tool = mcp.tool(annotations=ToolAnnotations(readOnlyHint=True, openWorldHint=False), structured_output=False)
opened = functools.cache(KnowledgeBase)


@tool
async def search_passages(query: str, ctx: Context, k: Annotated[int, Field(ge=1, le=50)] = 5) -> str:
    """Search the user's documents (knowledge base, 知识库). Returns the best passages with their file names."""
    return await passages(query, ctx, functools.partial(knowledge().search, query, k))


@tool
async def local_search_tool(query: str, ctx: Context, response_type: str = PARAGRAPHS) -> str:
    """Answer a question about a particular person or thing from the documents, with sources."""
    return await answer("local", query, response_type, ctx)


@tool
async def global_search_tool(query: str, ctx: Context, response_type: str = PARAGRAPHS) -> str:
    """Answer a question about the documents as a whole, such as their main themes, with sources."""
    return await answer("global", query, response_type, ctx)


@tool
async def drift_search_tool(query: str, ctx: Context, response_type: str = PARAGRAPHS) -> str:
    """Research a hard question in the documents, in many steps. Slow."""
    return await answer("drift", query, response_type, ctx)


@tool
async def get_entity(name: str, ctx: Context) -> str:
    """Show one entity of the documents' graph and its neighbours."""
    progress = Notifier(ctx)
    return await progress.result(asyncio.to_thread(knowledge().entity, name, progress))


@tool
async def index_status() -> str:
    """Say how many documents are indexed, and whether the index is up to date."""
    return await asyncio.to_thread(knowledge().status)


class Notifier(Progress):
    """Sends steps to the client as progress, from any thread, and keeps messages for the result."""

    def __init__(self, ctx: Context) -> None:
        self.notes: list[str] = []
        self._ctx, self._loop = ctx, asyncio.get_running_loop()
        self._steps: asyncio.Queue[str | None] = asyncio.Queue()

    def say(self, message: str) -> None:
        self.notes.append(f"Note: {message}")

    def step(self, name: str, done: int = 0, total: int | None = None) -> None:
        self._loop.call_soon_threadsafe(self._steps.put_nowait, f"{name} ({done}/{total})" if total else name)

    async def result(self, work: Awaitable[str]) -> str:
        """Return the work's result, once every step has been sent."""
        task = asyncio.ensure_future(work)
        task.add_done_callback(lambda _: self._steps.put_nowait(None))
        try:
            for sent in itertools.count(1):
                step = await self._steps.get()
                if step is None:
                    break
                await self._ctx.report_progress(sent, None, step)
            return "\n\n".join([task.result() or NOTHING, *self.notes])
        finally:
            task.cancel()  # a call that the client gave up on spends no more


async def passages(query: str, ctx: Context, find: Callable[[Progress], list[Passage]]) -> str:
    """Return what `find` returns, each passage under its source."""

    def quote() -> str:
        found = [f"[Source: {passage.source}]\n{passage.text}" for passage in find(progress)]
        # Without this, a small model recites the passages and then invents more.
        reminder = f"From these passages, answer in your own words and name the source: {query}"
        return "\n\n".join([*found, reminder] if found else [])

    progress = Notifier(ctx)
    return await progress.result(asyncio.to_thread(quote))


async def answer(method: str, query: str, response_type: str, ctx: Context) -> str:
    """Return the chat model's answer by one of GraphRAG's methods, or the evidence if there is no such model."""
    base = knowledge()
    if not await asyncio.to_thread(base.has_remote_model):
        # The caller's own model can answer from the evidence; a second copy of the local one would do no better.
        find = base.overview if method == "global" else base.search
        return await passages(query, ctx, functools.partial(find, query, 5))

    async def collect() -> str:
        pieces: list[str] = []
        await base.answer(query, method, response_type, progress, pieces.append)
        return "".join(pieces)

    progress = Notifier(ctx)
    return await progress.result(collect())


def knowledge() -> KnowledgeBase:
    """Return the knowledge base of the folder that is in use now, which stays loaded between calls."""
    return opened(find_root(PROJECT).absolute())


def guard_standard_streams() -> None:
    """Keep the protocol on copies. Libraries print to descriptor 1, and on Windows some hang on a busy 0."""
    sys.stdin = os.fdopen(os.dup(0), encoding="utf-8")
    sys.stdout = os.fdopen(os.dup(1), "w", encoding="utf-8")
    atexit.register(sys.stdout.close)  # and not before, when `lifespan` lets go of it
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)


if __name__ == "__main__":
    # The config passes an unset variable as an empty one, which libraries would take for a value.
    for unset in [name for name, value in os.environ.items() if not value]:
        del os.environ[unset]
    if not {"-h", "--help"} & set(sys.argv):
        guard_standard_streams()
    serve(mcp)
