"""An event loop on its own thread, so that conversations go on while pytest reports."""

import asyncio
import contextlib
import gc
import selectors
import sys
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")

_CLOSING_SECONDS = 5
# After each read or write of a socket, the loop waits this long for a busy pytest to let it run.
# Python's 5 ms would add up to seconds over a run, and count as the agent's latency.
_SWITCH_SECONDS = 0.0005
# At the usual 700, the collector walks each sample's rows of JSON several times for nothing.
_OBJECTS_PER_COLLECTION = 10_000
_LONGEST_WAIT_FOR_A_LULL_SECONDS = 0.02


class _LullSelector(selectors.DefaultSelector):
    """Keeps ``lull`` set for as long as the loop has nothing to do."""

    def __init__(self, lull: threading.Event) -> None:
        super().__init__()
        self._lull = lull

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if (ready := super().select(0)) or timeout == 0:
            return ready
        self._lull.set()
        try:
            return super().select(timeout)
        finally:
            self._lull.clear()


class Background:
    def __init__(self) -> None:
        self._usual_switch_seconds = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_SECONDS)
        self._usual_thresholds = gc.get_threshold()
        if 0 < self._usual_thresholds[0] < _OBJECTS_PER_COLLECTION:
            gc.set_threshold(_OBJECTS_PER_COLLECTION)
        self._lull = threading.Event()
        self._loop = asyncio.new_event_loop()
        if type(self._loop) is asyncio.SelectorEventLoop:
            self._loop.close()
            self._loop = asyncio.SelectorEventLoop(_LullSelector(self._lull))
        else:
            # On Windows or under uvloop, no other loop could start an agent's subprocesses.
            self._lull.set()
        self._thread = threading.Thread(
            target=self._loop.run_forever, name="voicebench", daemon=True
        )
        self._thread.start()

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def wait_for_a_lull(self) -> None:
        """Wait briefly for the loop to fall idle. Two busy threads cost more than their sum."""
        self._lull.wait(_LONGEST_WAIT_FOR_A_LULL_SECONDS)

    def close(self, last: Coroutine[Any, Any, None]) -> None:
        """Cancel what is in flight, run ``last``, and stop. Never waits long."""
        with contextlib.suppress(TimeoutError):
            self.submit(self._wind_down(last)).result(2 * _CLOSING_SECONDS)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(_CLOSING_SECONDS)
        sys.setswitchinterval(self._usual_switch_seconds)
        gc.set_threshold(*self._usual_thresholds)
        if not self._thread.is_alive():
            self._loop.close()

    async def _wind_down(self, last: Coroutine[Any, Any, None]) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        if others:
            await asyncio.wait(others, timeout=_CLOSING_SECONDS)
        await last
        await self._loop.shutdown_asyncgens()
