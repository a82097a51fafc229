"""One conversation's way to its agent and its judge: live or replayed, and paid for."""

import time
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import cached_property

from pytest_voicebench.core.backend import Session
from pytest_voicebench.core.errors import InputError, RunError
from pytest_voicebench.core.files import digest
from pytest_voicebench.core.limits import merged
from pytest_voicebench.core.messages import ToolResult
from pytest_voicebench.core.sample import Sample, Turn
from pytest_voicebench.core.transcript import Response, Transcript, Usage
from pytest_voicebench.core.verdict import Question, Ruling
from pytest_voicebench.results.record import Identity
from pytest_voicebench.run.caller import CallerVoice
from pytest_voicebench.run.channel import Channel, Voice
from pytest_voicebench.run.deadline import off_the_clock
from pytest_voicebench.run.live import LiveChannel, open_call, prepare_limits
from pytest_voicebench.run.needs import (
    ADD_A_JUDGE,
    needs_of,
    reads_words,
    setup_of,
    with_run_limits,
)
from pytest_voicebench.run.recordings import NotRecorded, Tape, TapeChannel
from pytest_voicebench.run.services import Services
from pytest_voicebench.run.targets import Variant, fingerprint
from pytest_voicebench.wire.faults import Billed


class Conversation:
    """Joins a sample to an agent. Whoever holds it decides what is said."""

    def __init__(
        self, services: Services, identity: Identity, variant: Variant, sample: Sample, trial: int
    ) -> None:
        settings = services.settings
        self.services = services
        self.variant = variant
        self.sample = with_run_limits(sample, variant, settings)
        self.needs = needs_of(self.sample, variant, settings)
        self.setup = setup_of(self.sample, variant, settings, self.needs)
        self.voice = CallerVoice(services, identity.id, sample.language, variant.condition)
        self.transcript = Transcript(sample.history)
        self.rulings: list[Ruling] = []
        self.is_replay = False
        # Of every attempt, since each is billed.
        self.spent = Usage()
        self._tape: Tape | None = None
        if settings.record != "off":
            self._tape = Tape(settings.project, identity, trial, self.key)

    @cached_property
    def key(self) -> str:
        """Hashes all that shapes the agent's answers, apart from what it is then sent."""
        setup, target = self.setup, self.variant.target
        tools = [[tool.name, tool.description, tool.parameters] for tool in setup.tools]
        history = [
            [
                m.role,
                m.content,
                [[c.name, c.arguments] for c in m.calls],
                m.result and m.result.text,
            ]
            for m in setup.history
        ]
        told = [setup.instructions, tools, history, setup.language, dict(setup.vars)]
        listener = fingerprint(self.services.stt) if self.needs.listener else None
        manner = [setup.speak, setup.transcribe, self.needs.live, listener]
        return digest([target.fingerprint, target.revision, told, manner])

    def recipe(self, turn: Turn, following: Turn | None = None) -> object:
        """Return, as JSON, all that decides how a turn reaches the agent."""
        if turn.listen or self.variant.input == "text":
            said: object = turn.say
        else:
            said = self.voice.recipe(turn)
        if following is None or following.interrupt_after_ms is None:
            return said
        return [said, following.interrupt_after_ms, following.backchannel, self.recipe(following)]

    def find_recording(self) -> None:
        """Choose replay if the settings and the tape allow it; under ``replay`` a miss raises."""
        mode = self.services.settings.record
        if self._tape is not None and mode in ("once", "replay"):
            try:
                self._tape.load()
                self.is_replay = True
            except NotRecorded:
                if mode == "replay":
                    raise

    def keep_recording(self) -> None:
        if self._tape is not None and self.services.settings.record != "replay":
            self._tape.save()

    async def prepare(self) -> None:
        """Load models and make the caller's clips, none of which is the agent's time."""
        if self.is_replay:
            return
        await self.services.prepare(self.variant.target, by_voice=self.variant.input == "audio")
        if self.needs.listener:
            await self.services.prepare_listener()
        if self.needs.live:
            limits = merged(*(checks.limits for checks in self.sample.all_checks))
            await prepare_limits(limits, self.sample.language)
        for turn in self.sample.all_turns if self.variant.input == "audio" else ():
            if not turn.listen:
                await self.voice(turn)

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Channel]:
        """Start afresh with an empty ``transcript``, and hang up at the end."""
        self.transcript, self.rulings = Transcript(self.sample.history), []
        if self._tape is not None and self.is_replay:
            yield TapeChannel(self._tape, self.recipe)
            return
        target, started = self.variant.target, time.monotonic()
        self.services.ledger.check()
        live: LiveChannel | None = None
        was_heard_out = False
        try:
            async with AsyncExitStack() as stack:
                if self.needs.live:
                    limits = merged(self.sample.every_turn.limits, self.sample.checks.limits)
                    call = open_call(target.backend, self.setup, self.voice, limits)
                    channel: Channel = (live := await stack.enter_async_context(call))
                else:
                    session = await stack.enter_async_context(target.backend.open(self.setup))
                    channel = _Turns(session, self.voice if self.variant.input == "audio" else None)
                channel = _Attended(channel, self)
                yield (
                    channel if self._tape is None else TapeChannel(self._tape, self.recipe, channel)
                )
                self.transcript.recording = live.recording() if live else None
                was_heard_out = True
        except RunError:
            # A rough hang-up after the last answer must not earn the agent a second try.
            if not was_heard_out:
                raise
        finally:
            for exchange in self.transcript.exchanges:
                exchange.audio = self.voice.played(exchange.turn)
                if exchange.audio and self.setup.transcribe and exchange.responses:
                    self.services.charge_transcription(target, exchange.audio.seconds)
            if target.cost_per_minute is not None:
                minutes = (time.monotonic() - started) / 60
                self.services.ledger.charge(minutes * target.cost_per_minute)

    async def ask(self, question: Question) -> Ruling:
        """Have the judge rule, or the tape if it holds that ruling."""
        judge, tape = self.services.judge, self._tape
        if judge is None:
            raise InputError(f"'{question.topic}' needs a judge. {ADD_A_JUDGE}")
        ruling = tape.rulings.get(judge.key(question)) if tape else None
        if ruling is None:
            if tape and self.services.settings.record == "replay":
                raise NotRecorded(tape.path, f"holds no ruling on '{question.topic}'")
            self.services.ledger.check()
            with off_the_clock():
                ruling = await judge.ask(question)
        if tape:
            tape.rulings[judge.key(question)] = ruling
        self.rulings.append(ruling)
        return ruling

    async def overhear(self) -> str | None:
        """Return what an independent listener makes of our own clips, before any condition."""
        if self._tape is not None and self.is_replay:
            return self._tape.overheard
        turns = [each.turn for each in self.transcript.exchanges if not each.turn.listen]
        language = self.sample.language
        words = [await self.services.transcribe(await self.voice.clean(t), language) for t in turns]
        if self._tape is not None:
            self._tape.overheard = "\n".join(words)
        return "\n".join(words)

    @property
    def usage(self) -> dict[str, float]:
        replayed = self.transcript.responses if self.is_replay else []
        return sum((response.usage for response in replayed), self.spent).counted()


class _Turns:
    """A channel over a backend's session: spoken with a ``voice``, else as text."""

    def __init__(self, session: Session, voice: Voice | None) -> None:
        self._session = session
        self._voice = voice

    async def say(self, turn: Turn, following: Turn | None = None) -> Response:
        if turn.listen:
            return await self._session.say(None)
        return await self._session.say(await self._voice(turn) if self._voice else turn.say)

    async def send_results(self, results: Sequence[ToolResult]) -> Response:
        return await self._session.send_results(results)


class _Attended:
    """Pays for each response of a channel, and has the listener transcribe it where needed."""

    def __init__(self, channel: Channel, conversation: Conversation) -> None:
        self._channel = channel
        self._conversation = conversation
        self._services = conversation.services
        self._target = conversation.variant.target
        self._is_first = True
        self._turn = Turn()
        self._calls_in_turn = 0

    async def say(self, turn: Turn, following: Turn | None = None) -> Response:
        self._turn, self._calls_in_turn = turn, 0
        await self._wait_for_leave()
        return await self._attend(self._channel.say(turn, following))

    async def send_results(self, results: Sequence[ToolResult]) -> Response:
        await self._wait_for_leave()
        return await self._attend(self._channel.send_results(results))

    async def _wait_for_leave(self) -> None:
        self._services.ledger.check()
        # A pause in a live call would count as the caller's silence.
        if not self._is_first and not self._conversation.needs.live:
            await self._services.throttle_of(self._target).pace()
        self._is_first = False

    async def _attend(self, pending: Awaitable[Response]) -> Response:
        try:
            response = await pending
        except Billed as error:
            self._charge(error.usage)
            raise
        self._charge(response.usage)
        needs, language = self._conversation.needs, self._conversation.sample.language
        self._calls_in_turn += len(response.all_calls)
        # In a live call, a reply that was cut off may rightly have sound and no words.
        lacks_words = not needs.live and _is_sound_alone(response) and self._words_matter()
        if lacks_words and self._services.stt is None:
            raise RunError(
                f"{self._target.name} answered with sound but no text, so its words are unknown. "
                "Have it send a transcript, or add --voicebench-stt=local.",
                cause="no_transcript",
                retryable=True,
            )
        if not (needs.listener or lacks_words):
            return response
        spoken = await self._services.transcribe(response.audio, language) if response.audio else ""
        is_shown = self._target.backend.abilities.shows_words and not lacks_words
        return replace(response, spoken=spoken, text=response.text if is_shown else spoken)

    def _words_matter(self) -> bool:
        """A turn that ends with a call unmade has failed whatever was said, and gets no retry."""
        due = sum(call.times[0] for step in self._turn.checks.calls or () for call in step)
        return self._calls_in_turn >= due and reads_words(self._conversation.sample, self._turn)

    def _charge(self, usage: Usage) -> None:
        self._conversation.spent += usage
        self._services.charge_response(self._target, usage)


def _is_sound_alone(response: Response) -> bool:
    is_audible = response.audio is not None and bool(response.audio.pcm.strip(b"\0"))
    return is_audible and not (response.text or response.all_calls or response.ended)
