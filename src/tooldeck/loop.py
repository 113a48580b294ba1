"""Our event loop, and the ways onto it.

The one rule: a graph runs on its caller's loop, or on ours for a sync caller, and connections live on ours. Logic is
written once, as coroutines. Sync code waits for them with `run` and `iterate`; async code crosses over with `call` and
`aiterate`. Whatever may block goes to `in_thread`.
"""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import importlib
import inspect
import os
import queue
import sys
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator, Iterator
from concurrent.futures import Future
from typing import ParamSpec, TypeVar, cast

T = TypeVar("T")
Q = TypeVar("Q")
P = ParamSpec("P")

WAKE_SECONDS = 0.25  # on Windows, Ctrl-C cannot end an untimed wait
_WIND_DOWN_SECONDS = 5

# In a thread of `in_thread`: done once its caller has stopped waiting for it.
_abandoned: contextvars.ContextVar[Future[None] | None] = contextvars.ContextVar("abandoned", default=None)


class _ThreadPerJob(concurrent.futures.ThreadPoolExecutor):
    """Gives each job a thread. A job may wait for a person or another job, so any fixed pool could run dry."""

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        outcome: Future[T] = Future()

        def work() -> None:
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(function(*args, **kwargs))
                except BaseException as error:
                    outcome.set_exception(error)

        try:
            threading.Thread(target=work, name="tooldeck-job", daemon=True).start()
        except RuntimeError:  # early Python 3.12 starts no thread during exit
            work()
        return outcome


class _Background:
    """One process's loop. A forked child has lost the thread, so it gets another."""

    def __init__(self) -> None:
        self.importing = threading.RLock()
        self.loop: asyncio.AbstractEventLoop | None = None
        self._starting = threading.RLock()  # the collector may run a finaliser that needs the loop, even here

    def started(self) -> asyncio.AbstractEventLoop:
        with self._starting:
            if self.loop is None:
                self.loop = new_loop()
                threading.Thread(target=_keep_running, args=[self.loop], name="tooldeck", daemon=True).start()
            return self.loop


_threads = _ThreadPerJob()
_by_process: dict[int, _Background] = {}
_loaded: set[str] = set()


def submit(work: Coroutine[object, object, T]) -> Future[T]:
    """Start the work on our loop."""
    return asyncio.run_coroutine_threadsafe(work, _background().started())


def detached(work: Coroutine[object, object, T]) -> asyncio.Task[T]:
    """Start a task that keeps nothing alive of the run that happened to cause it, as its sockets and timers would."""
    return asyncio.create_task(work, context=contextvars.Context())


def ignore_failure(task: asyncio.Task[T]) -> None:
    """Take a finished task's failure, which asyncio would log if nobody waited for it."""
    if not task.cancelled():
        task.exception()


def wait(future: Future[T]) -> T:
    """Block until it is done. Ctrl-C ends the wait, but not the work."""
    _refuse_to_block_our_loop()
    done = threading.Event()
    future.add_done_callback(lambda _: done.set())
    while not done.wait(WAKE_SECONDS):
        pass
    return future.result()


def run(work: Coroutine[object, object, T]) -> T:
    """Block until our loop has done the work. Ctrl-C cancels it."""
    with _running(work) as future:
        return wait(future)


async def call(work: Coroutine[object, object, T]) -> T:
    """Await a connection's work on our loop, from any loop. It is `detached` from the caller's context."""
    if is_ours():
        return await detached(work)
    return await asyncio.wrap_future(contextvars.Context().run(submit, work))


def is_ours() -> bool:
    """Return whether the calling code is on our loop."""
    try:
        return asyncio.get_running_loop() is _background().loop
    except RuntimeError:
        return False


def start_thread(work: Callable[[], T]) -> Future[T]:
    """Start blocking work that goes on whether or not anyone waits for it."""
    return _threads.submit(work)


async def in_thread(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Call blocking code on a thread of its own. Cancelling this also cancels whatever it waits for in `run`."""
    abandoned: Future[None] = Future()

    def work() -> T:
        _abandoned.set(abandoned)
        return function(*args, **kwargs)

    try:
        return await asyncio.wrap_future(_threads.submit(contextvars.copy_context().run, work))
    except asyncio.CancelledError:
        abandoned.set_result(None)
        raise


async def in_thread_if(may_be_slow: bool, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Call code that only computes: on a thread if it may be slow, and otherwise here, since a thread costs more."""
    return await in_thread(function, *args, **kwargs) if may_be_slow else function(*args, **kwargs)


async def ask(callback: Callable[[Q], T | Awaitable[T]], question: Q) -> T:
    """Call a user's callback, which may be sync or async."""
    if inspect.iscoroutinefunction(callback):
        return cast("T", await callback(question))
    answer = await in_thread(callback, question)
    return await answer if isinstance(answer, Awaitable) else answer


async def relay(produce: Callable[[Callable[[T], None]], Awaitable[object]]) -> AsyncGenerator[T, None]:
    """Yield what `produce` passes to the function it is given, from any thread. Closing this cancels it."""
    consumer = asyncio.get_running_loop()
    inbox: asyncio.Queue[tuple[T] | None] = asyncio.Queue()

    def deliver(parcel: tuple[T] | None) -> None:
        with contextlib.suppress(RuntimeError):  # the consumer's loop may be closed by now
            consumer.call_soon_threadsafe(inbox.put_nowait, parcel)

    producer = asyncio.ensure_future(produce(lambda item: deliver((item,))))
    producer.add_done_callback(lambda _: deliver(None))
    try:
        while parcel := await inbox.get():
            yield parcel[0]
        producer.result()
    finally:
        producer.cancel()
        await asyncio.wait([producer])


def aiterate(items: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
    """Consume on any loop what ours produces."""
    return relay(lambda deliver: call(_drain(items, deliver)))


def iterate(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    """Consume on this thread what our loop produces. Closing this cancels it."""
    inbox: queue.SimpleQueue[tuple[T] | None] = queue.SimpleQueue()
    with _running(_drain(items, lambda item: inbox.put((item,)))) as future:
        future.add_done_callback(lambda _: inbox.put(None))
        while parcel := _next_in(inbox):
            yield parcel[0]
        future.result()


def load(module: str) -> None:
    """Import a heavy module. One thread at a time, since the libraries' imports are circular and would deadlock."""
    if module not in _loaded:
        with _background().importing:
            importlib.import_module(module)
        _loaded.add(module)


async def aload(module: str) -> None:
    """Import a heavy module as `load` does, without holding up any loop."""
    if module not in _loaded:
        await in_thread(load, module)


def new_loop() -> asyncio.AbstractEventLoop:
    """Make an event loop that can start processes, and has no pool to run dry."""
    if sys.platform == "win32":
        new = asyncio.ProactorEventLoop()  # the host may prefer the selector loop, which cannot start processes
    else:
        new = asyncio.new_event_loop()
    new.set_default_executor(_ThreadPerJob())  # LangChain sends sync tools and callbacks there
    return new


def run_until_stopped(own: asyncio.AbstractEventLoop) -> None:
    """Run a loop on this thread."""
    while True:
        # A user's tool may raise these. Its own caller gets them, and the other runs must go on.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            own.run_forever()
            return


@contextlib.contextmanager
def _running(work: Coroutine[object, object, T]) -> Iterator[Future[T]]:
    """Run the work on our loop for the length of the block.

    Leaving early cancels the work, and waits until it has told its servers and let go of its locks.
    """
    abandoned = _abandoned.get()
    with contextlib.ExitStack() as if_refused:
        if_refused.callback(work.close)
        _refuse_to_block_our_loop()
        if abandoned and abandoned.done():
            raise concurrent.futures.CancelledError
        if_refused.pop_all()
    at_work = threading.Lock()

    async def tracked() -> T:
        with at_work:
            return await work

    future = submit(tracked())
    if abandoned:
        abandoned.add_done_callback(lambda _: future.cancel())
    try:
        yield future
    finally:
        future.cancel()
        can_wait = not (is_ours() or sys.is_finalizing())  # a dropped generator is closed by the collector, anywhere
        if can_wait and at_work.acquire(timeout=_WIND_DOWN_SECONDS):
            at_work.release()


async def _drain(items: AsyncGenerator[T, None], deliver: Callable[[T], None]) -> None:
    async with contextlib.aclosing(items):
        async for item in items:
            deliver(item)


def _next_in(inbox: queue.SimpleQueue[T]) -> T:
    while True:
        with contextlib.suppress(queue.Empty):
            return inbox.get(timeout=WAKE_SECONDS)


def _refuse_to_block_our_loop() -> None:
    if is_ours():
        raise RuntimeError(
            "A blocking tooldeck call was made from an async callback. Await `arun`, `ainvoke` or the like."
        )


def _background() -> _Background:
    pid = os.getpid()
    return _by_process.get(pid) or _by_process.setdefault(pid, _Background())


def _keep_running(ours: asyncio.AbstractEventLoop) -> None:
    while True:
        run_until_stopped(ours)
