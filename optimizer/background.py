"""The one event loop. It has its own thread, so that it serves scripts, notebooks and servers alike."""

import asyncio
import atexit
import contextlib
import functools
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Future
from typing import Any

from optimizer.errors import Interrupted

_starting = threading.Lock()


@functools.cache
def _loop(pid: int) -> asyncio.AbstractEventLoop:
    # One for each process id: a forked worker does not inherit the thread.
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="optimizer", daemon=True).start()
    return loop


def submit[T](work: Coroutine[Any, Any, T]) -> Future[T]:
    with _starting:
        return asyncio.run_coroutine_threadsafe(work, _loop(os.getpid()))


def at_exit(tidy: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Give `tidy` a moment on the loop when this process ends. A forked worker must leave it to its parent."""
    pid = os.getpid()

    @atexit.register
    def wait_briefly() -> None:
        if os.getpid() == pid:
            with contextlib.suppress(Exception):
                submit(tidy()).result(2)


def wait[T](work: Coroutine[Any, Any, T]) -> T:
    """Run the work to its end. Ctrl-C cancels it and lets it tidy up."""
    ended = threading.Event()

    async def watched() -> T:
        try:
            return await work
        finally:
            ended.set()

    future = submit(watched())
    try:
        return future.result()
    except KeyboardInterrupt, Interrupted:
        future.cancel()
        ended.wait(5)
        raise


async def together[T](work: Iterable[Awaitable[T]]) -> list[T]:
    """Like gather, but a failure waits for the others: calls in flight are paid for, so let them land."""
    results: list[T] = []
    for result in await asyncio.gather(*work, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results


async def cancel(task: asyncio.Task[Any]) -> None:
    """End a task whose result is no longer wanted."""
    task.cancel()
    with contextlib.suppress(Exception, asyncio.CancelledError):
        await task
