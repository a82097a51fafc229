"""Run many samples at once: their trials, their re-runs, and stopping early."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from pytest_voicebench.core.errors import RunError
from pytest_voicebench.results import diagnosis
from pytest_voicebench.results.gate import Gate
from pytest_voicebench.results.record import Identity, Result
from pytest_voicebench.run.budget import Halted
from pytest_voicebench.run.conversation import Conversation
from pytest_voicebench.run.services import Services
from pytest_voicebench.run.slots import Slots
from pytest_voicebench.run.targets import Case, Variant
from pytest_voicebench.run.throttle import Exhausted
from pytest_voicebench.run.trial import Played, Trial, as_run_error
from pytest_voicebench.wire.keys import redact

T = TypeVar("T")

# This many samples, or half the concurrency if that is more, get ready while others talk.
_READY_AHEAD = 4
# This many errors in a row, each after all its retries, are an outage.
OUTAGE_ERRORS = 50
# So are these few, where each takes minutes because the service stalls.
SLOW_OUTAGE_ERRORS, SLOW_OUTAGE_SECONDS = 8, 600

Scored = dict[Identity, list[Result]]


@dataclass(frozen=True, slots=True)
class Halt:
    """Why a run stopped early. A ``fault`` would hit every sample; else a limit was reached."""

    message: str
    is_fault: bool


class Scheduler:
    """Queues everything and bounds only the concurrency, so a slow sample holds up no other.

    ``keep`` is given each conversation as it ends; ``earlier`` are a resumed run's results.
    """

    def __init__(
        self,
        services: Services,
        gate: Gate,
        keep: Callable[[Played], None],
        earlier: Iterable[Result] = (),
    ) -> None:
        self.halt: Halt | None = None
        self.finished = 0
        self.errors = 0
        self._services = services
        self._settings = services.settings
        self._gate = gate
        self._keep = keep
        self._earlier = {(r.identity, r.trial): r for r in earlier if r.outcome != "error"}
        self._admission: dict[str, Slots] = {}
        self._ranks = itertools.count()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._errors_in_a_row = 0
        # When the service last worked, or was last left alone.
        self._sound_at = 0.0
        self._clock: asyncio.TimerHandle | None = None

    async def score(self, cases: Sequence[Case]) -> Scored:
        """Score one sample's variants on one backend. Raises ``Halted`` if the run stops first."""
        return await self._unless_halted(self._score(cases, next(self._ranks)))

    async def converse(self, case: Case) -> Conversation:
        """Hold a conversation for a user's own test. Raises ``RunError`` or ``Halted``."""
        return await self._unless_halted(self._converse(case, next(self._ranks)))

    def stop(self, halt: Halt) -> None:
        self.halt = self.halt or halt
        for task in self._tasks:
            task.cancel()

    async def _unless_halted(self, work: Awaitable[T]) -> T:
        if self._clock is None and (seconds := self._settings.max_time):
            halt = Halt(f"the time limit of {seconds:g} s was reached", is_fault=False)
            self._clock = asyncio.get_running_loop().call_later(seconds, self.stop, halt)
        if not self._tasks:
            self._sound_at = asyncio.get_running_loop().time()
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        if self.halt:
            task.cancel()
        try:
            return await task
        except asyncio.CancelledError:
            if self.halt is None:
                raise
            raise Halted(self.halt.message) from None
        except Halted as reason:
            # Conversations in flight have their money held back, so they may finish.
            self.halt = self.halt or Halt(str(reason), is_fault=False)
            raise
        finally:
            self._tasks.discard(task)

    async def _score(self, cases: Sequence[Case], rank: int) -> Scored:
        trials = range(1, self._settings.trials + 1)
        plays = [self._play(case, number, rank, rerun=False) for case in cases for number in trials]
        scored: Scored = {case.identity: [] for case in cases}
        for result in await _all(plays):
            scored[result.identity].append(result)

        async def once_more(case: Case) -> None:
            results = scored.setdefault(case.identity, [])
            results.append(await self._play(case, len(results) + 1, rank, rerun=True))

        for case in cases:
            while self._gate.needs_rerun(scored[case.identity]):
                await once_more(case)
        for audio, text in self._pairs(cases):
            if text.identity not in scored and any(
                result.outcome == "fail" for result in scored[audio.identity]
            ):
                await once_more(text)
            while diagnosis.needs_rerun(scored[audio.identity], scored.get(text.identity, [])):
                await _all([once_more(audio), once_more(text)])
        return scored

    def _pairs(self, cases: Sequence[Case]) -> list[tuple[Case, Case]]:
        """Pair each spoken variant with the written one, which may have no item of its own."""
        spoken = [case for case in cases if case.variant.input == "audio"]
        written = [case for case in cases if case.variant.input == "text"]
        if spoken and len(self._settings.input) > 1 and self._settings.text_side != "always":
            written = [replace(spoken[0], variant=Variant(spoken[0].variant.target, "text"))]
        return list(itertools.product(spoken, written))

    async def _play(self, case: Case, number: int, rank: int, *, rerun: bool) -> Result:
        async with self._admit(case).hold(rank):
            played = await self._played(case, number, rank, rerun)
            try:
                self._keep(played)
            except RunError as error:
                played = replace(played, error=error)
        self.finished += not rerun
        self._note(played.error)
        # What is kept until the end of the run must be small.
        return replace(played.result, conversation=())

    async def _played(self, case: Case, number: int, rank: int, rerun: bool) -> Played:
        marks = {"rerun": rerun, "must_pass": case.entry.must_pass, "xfail": case.entry.xfail}
        await self._services.chores.wait_for_turn()
        if self.halt:
            raise Halted(self.halt.message)
        try:
            trial = Trial(self._services, case, number, rank)
            earlier = self._earlier.pop((case.identity, number), None)
            if earlier is not None and earlier.method == trial.method:
                return Played(replace(earlier, **marks))  # type: ignore[arg-type]
            return await trial.score(rerun=rerun)
        except Halted:
            raise
        except Exception as problem:
            error = as_run_error(problem)
            facts = {**case.identity._asdict(), **marks, "group": case.entry.group}
            message = redact(str(error))
            result = Result(
                **facts, trial=number, outcome="error", cause=error.cause, message=message
            )
            return Played(result, error=error)

    async def _converse(self, case: Case, rank: int) -> Conversation:
        async with self._admit(case).hold(rank):
            try:
                # Trial 0 keeps its recording apart from those that are scored.
                conversation = await Trial(self._services, case, 0, rank).converse()
            except RunError as error:
                self._note(error)
                raise
        self._note(None)
        return conversation

    def _admit(self, case: Case) -> Slots:
        target = case.variant.target
        if target.name not in self._admission:
            size = self._services.throttle_of(target).concurrency
            self._admission[target.name] = Slots(size + max(min(size, _READY_AHEAD), size // 2))
        return self._admission[target.name]

    def _note(self, error: RunError | None) -> None:
        self.errors += error is not None
        now = asyncio.get_running_loop().time()
        if error and (error.retryable or isinstance(error, Exhausted)):
            self._errors_in_a_row += 1
        else:
            self._errors_in_a_row, self._sound_at = 0, now
        most = SLOW_OUTAGE_ERRORS if now - self._sound_at > SLOW_OUTAGE_SECONDS else OUTAGE_ERRORS
        if error and error.fatal:
            self.stop(Halt(redact(str(error)), is_fault=True))
        elif error and self._errors_in_a_row >= max(most, self._settings.max_errors + 1):
            outage = (
                f"{self._errors_in_a_row} conversations in a row had an error. The last: {error}"
            )
            self.stop(Halt(redact(outage), is_fault=True))


async def _all(work: Sequence[Awaitable[T]]) -> list[T]:
    """Wait for all of ``work``, even if some of it fails, so that nothing runs on unseen."""
    if len(work) == 1:
        return [await work[0]]
    outcomes = await asyncio.gather(*work, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
    return [outcome for outcome in outcomes if not isinstance(outcome, BaseException)]
