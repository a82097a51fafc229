"""Hold one sample's conversation, judge it, and turn whatever happened into a result."""

import asyncio
import time
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Protocol, runtime_checkable

from pytest_voicebench.core.errors import InputError, RunError
from pytest_voicebench.core.files import digest
from pytest_voicebench.core.transcript import Transcript
from pytest_voicebench.core.verdict import Asking, Verdict
from pytest_voicebench.results.record import Result
from pytest_voicebench.run.budget import Halted
from pytest_voicebench.run.conversation import Conversation
from pytest_voicebench.run.deadline import deadline
from pytest_voicebench.run.describe import AudioFiles, describe
from pytest_voicebench.run.judging import settle
from pytest_voicebench.run.loop import play
from pytest_voicebench.run.recordings import NotRecorded
from pytest_voicebench.run.services import Services
from pytest_voicebench.run.targets import Case, fingerprint
from pytest_voicebench.scoring.referee import Referee, Rules
from pytest_voicebench.scoring.timing import check_limits


@dataclass(frozen=True, slots=True)
class Played:
    """A result, the audio files that it names, and its error if it had one.

    A pass or a failure has an error only where something fatal befell the run after the verdict.
    """

    result: Result
    files: dict[str, bytes] = field(default_factory=dict, repr=False)
    error: RunError | None = None


@runtime_checkable
class _Unforgiving(Protocol):
    """A referee that goes on with a conversation which the agent has already lost."""

    def verdict_so_far(self, transcript: Transcript) -> Asking[Verdict]:
        """Judge a conversation whose last exchange broke off. A pass means not yet lost."""


class Trial:
    """One conversation about one case. ``rank`` is its place in the queue."""

    def __init__(self, services: Services, case: Case, number: int, rank: int) -> None:
        settings = services.settings
        self._services = services
        self._case = case
        self._number = number
        self._rank = rank
        self._attempts = 0
        self._referee: Referee | None = None
        self._failure_so_far: Verdict | None = None
        self._rules = Rules(
            match=settings.match,
            protocol=settings.protocol,
            judge_style=settings.judge_style,
            has_judge=services.judge is not None,
        )
        sample = case.entry.load()
        self._conversation = Conversation(services, case.identity, case.variant, sample, number)

    @property
    def method(self) -> str:
        """Hashes all that the verdict depends on, so that a resumed run mixes in nothing stale."""
        conversation, judge, rules = self._conversation, self._services.judge, self._rules
        turns = [conversation.recipe(turn) for turn in conversation.sample.all_turns]
        scoring = [rules.match, rules.judge_style, judge and fingerprint(judge.model.spec)]
        limits = conversation.sample.every_turn.limits.stated()
        return digest([conversation.key, conversation.sample.digest, turns, scoring, limits])

    async def converse(self) -> Conversation:
        """Hold the conversation and judge nothing. Raises ``RunError`` or ``Halted``."""
        async with self._services.ledger.bill():
            await self._hold(self._attempt)
            self._conversation.keep_recording()
        return self._conversation

    async def score(self, *, rerun: bool) -> Played:
        """Return a result whatever breaks; only ``Halted`` gets out."""
        started = time.monotonic()
        verdict, trouble, overheard = None, None, None
        async with self._services.ledger.bill() as bill:
            try:
                await self._hold(self._scored_attempt)
                await self._services.chores.wait_for_turn()
                verdict = await self._judge()
                try:
                    overheard = await self._overhear(verdict)
                finally:
                    self._conversation.keep_recording()
            except Halted:
                raise
            except Exception as problem:
                trouble = as_run_error(problem)
        # Whatever breaks once the verdict is certain leaves it standing.
        verdict = verdict or self._failure_so_far
        error = trouble if verdict is None else None
        verdict = verdict or Verdict()
        keep = self._services.settings.keep_audio
        files = AudioFiles(keep == "all" or (keep == "failures" and not verdict.passed))
        case, entry = self._case, self._case.entry
        result = Result(
            **case.identity._asdict(),
            **describe(self._conversation, verdict, trouble, files, is_judged=error is None),
            group=entry.group,
            trial=self._number,
            rerun=rerun,
            must_pass=entry.must_pass,
            xfail=entry.xfail,
            attempts=max(1, self._attempts),
            seconds=round(time.monotonic() - started, 3),
            cost_usd=bill.total,
            overheard=overheard,
            method="" if error else self.method,
        )
        sounds = await asyncio.to_thread(files.compress) if files else {}
        return Played(result, sounds, trouble if trouble and trouble.fatal else error)

    async def _hold(self, attempt: Callable[[], Awaitable[None]]) -> None:
        conversation = self._conversation
        conversation.find_recording()
        if conversation.is_replay:
            try:
                return await self._attempt()
            except NotRecorded:
                if self._services.settings.record == "replay":
                    raise
                conversation.is_replay, self._attempts = False, 0
        await conversation.prepare()
        throttle = self._services.throttle_of(self._case.variant.target)
        return await throttle.run(attempt, self._rank)

    async def _scored_attempt(self) -> None:
        """Make an attempt whose error earns a retry only if the agent had not yet failed."""
        try:
            await self._attempt()
        except RunError as error:
            transcript, referee = self._conversation.transcript, self._referee
            if transcript.responses and isinstance(referee, _Unforgiving):
                verdict = await settle(referee.verdict_so_far(transcript), self._conversation.ask)
                if not verdict.passed:
                    self._failure_so_far, error.retryable = verdict, False
                    if not transcript.exchanges[-1].responses:
                        transcript.exchanges.pop()
            raise

    async def _attempt(self) -> None:
        conversation = self._conversation
        sample = conversation.sample
        self._attempts += 1
        scoring = import_module(f"pytest_voicebench.scoring.{sample.benchmark or 'cases'}")
        referee: Referee = scoring.referee(
            replace(sample, tools=conversation.setup.tools), self._rules
        )
        self._referee, was_heard_out = referee, False
        seconds = self._services.timeout(self._case.variant.target.spec)
        try:
            async with deadline(seconds, "The conversation"), conversation.open() as channel:
                transcript = conversation.transcript
                await play(channel, referee, sample.turns, transcript, conversation.ask)
                was_heard_out = True
        except RunError:
            # Nor does a deadline that passes as we hang up earn the agent a second try.
            if not was_heard_out:
                raise

    async def _judge(self) -> Verdict:
        assert self._referee is not None
        sample, transcript = self._conversation.sample, self._conversation.transcript
        verdict = await settle(self._referee.verdict(transcript), self._conversation.ask)
        if verdict.passed and sample.benchmark and self._conversation.needs.live:
            # A benchmark's referee knows nothing of the settings' limits.
            limits = sample.every_turn.limits
            timing = check_limits(limits, transcript.exchanges[-1], language=sample.language)
            return replace(verdict, cause=timing.cause, message=timing.message or verdict.message)
        return verdict

    async def _overhear(self, verdict: Verdict) -> str | None:
        if verdict.passed or self._services.stt is None or not self._conversation.setup.transcribe:
            return None
        return await self._conversation.overhear()


def as_run_error(problem: Exception) -> RunError:
    """Whatever broke, the agent was not judged."""
    if isinstance(problem, RunError):
        return problem
    if isinstance(problem, InputError):
        return RunError(str(problem), cause="bad_input")
    trace = "".join(traceback.format_exception(problem))
    return RunError(
        f"pytest-voicebench broke; please report this.\n{trace}", cause="internal_error"
    )
