"""A conversation that a test leads, turn by turn.

The test's own thread runs its tools; the agent's socket stays on the background loop.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pytest_voicebench.core.agent import Reply
from pytest_voicebench.core.clip import Clip
from pytest_voicebench.core.errors import InputError, RunError, VoicebenchError
from pytest_voicebench.core.limits import merged
from pytest_voicebench.core.messages import ToolCall, ToolResult
from pytest_voicebench.core.sample import Sample, Turn
from pytest_voicebench.core.transcript import Exchange, Transcript
from pytest_voicebench.results.record import Identity
from pytest_voicebench.run.background import Background
from pytest_voicebench.run.budget import Halted
from pytest_voicebench.run.conversation import Conversation
from pytest_voicebench.run.describe import latency_ms
from pytest_voicebench.run.held_channel import HeldChannel
from pytest_voicebench.run.loop import play_turn
from pytest_voicebench.run.preflight import Preflight
from pytest_voicebench.run.services import Services
from pytest_voicebench.run.targets import Variant
from pytest_voicebench.run.toolbox import Toolbox
from pytest_voicebench.run.unseen import guarded_reply
from pytest_voicebench.scoring.timing import check_limits
from pytest_voicebench.suites.variables import Variables

# pytest leaves this module's frames out of a failed test's traceback.
__tracebackhide__ = True

MOST_TOOL_ROUNDS = 20


@dataclass(slots=True)
class Dialogue:
    """``sample``, ``variant`` and ``toolbox`` may be changed until the first turn.

    If it ``blocks``, ``play`` never suspends and needs no loop. ``error`` is what broke it.
    """

    services: Services = field(repr=False)
    background: Background = field(repr=False)
    identity: Identity
    variant: Variant
    sample: Sample
    blocks: bool
    toolbox: Toolbox = field(default_factory=Toolbox)
    transcript: Transcript = field(default_factory=Transcript)
    conversation: Conversation | None = None
    error: VoicebenchError | None = None
    _line: HeldChannel | None = None
    _is_mid_turn: bool = False

    async def play(self, turns: Sequence[tuple[Turn, Clip | None]]) -> Reply:
        """Play a turn, then any that cuts into its reply. Raises ``AssertionError`` for a fault."""
        if self.error is not None:
            raise self.error
        if self._is_mid_turn:
            raise InputError("The last turn has not ended. Await each say() before the next.")
        try:
            return await self._play(turns)
        except (RunError, Halted) as error:
            self.error = error
            raise

    def close(self) -> None:
        if self._line and self._line.hang_up() and self.conversation and self.error is None:
            self.conversation.keep_recording()

    async def _play(self, turns: Sequence[tuple[Turn, Clip | None]]) -> Reply:
        script = [turn for turn, _ in turns]
        conversation = self.conversation or self._new_conversation(script)
        for turn, clip in turns:
            if clip is not None:
                conversation.voice.give(turn, clip)
        self._check(conversation, script)
        if self._line is None:
            conversation.find_recording()
            self.conversation, self.transcript = conversation, Transcript(self.sample.history)
            self._line = HeldChannel(conversation, self.background, blocks=self.blocks)
        for turn, following in zip(script, [*script[1:], None], strict=True):
            self._is_mid_turn = True
            exchange = await play_turn(self._line, self.transcript, turn, following, self._answer)
            self._is_mid_turn = False
            exchange.audio = conversation.voice.played(turn)
            limits = merged(conversation.sample.every_turn.limits, turn.checks.limits)
            verdict = check_limits(limits, exchange, language=self.sample.language)
            if not verdict.passed:
                raise AssertionError(f"{verdict.cause}: {verdict.message}")
        return guarded_reply(_reply(exchange), conversation)

    def _new_conversation(self, script: Sequence[Turn]) -> Conversation:
        variables = Variables(self.sample.vars)
        prompts = {
            key: variables.fill(getattr(self.sample, key), (key,))
            for key in ("instructions", "extra_instructions")
        }
        if variables.mistakes:
            raise InputError(*(f"configure(): {problem}" for _, problem in variables.mistakes))
        sample = replace(self.sample, turns=tuple(script), tools=self.toolbox.tools, **prompts)
        identity = self.identity._replace(input=self.variant.input, language=sample.language)
        return Conversation(self.services, identity, self.variant, sample, trial=0)

    def _check(self, conversation: Conversation, script: Sequence[Turn]) -> None:
        is_timed = any(turn.checks.limits or turn.interrupt_after_ms is not None for turn in script)
        if is_timed and not conversation.needs.live:
            raise InputError(
                "Timing and sound are measured only if the call is live from its start. Give a "
                "limit to configure() or to the first turn, such as audible=True."
            )
        self.toolbox.check_names(conversation.setup.tools)
        check = Preflight(self.services)
        sample = replace(conversation.sample, turns=tuple(script))
        check.add(lambda: sample, [self.variant], judged=True)
        check.finish()

    async def _answer(self, transcript: Transcript) -> tuple[ToolResult, ...]:
        responses = transcript.exchanges[-1].responses
        if len(responses) > MOST_TOOL_ROUNDS and responses[-1].calls:
            raise AssertionError(
                f"too_many_calls: the agent called tools {len(responses)} times running."
            )
        calls = responses[-1].calls
        return tuple([await self.toolbox.run(call, blocks=self.blocks) for call in calls])


def _reply(exchange: Exchange) -> Reply:
    responses = exchange.responses
    answers = [*exchange.results, ()]
    made = [
        ToolResult(_steady(result.call), result.output)
        for response, results in zip(responses, answers, strict=True)
        for result in (*response.made, *results)
    ]
    return Reply(
        text=exchange.reply,
        calls=[result.call for result in made],
        made=made,
        audio=exchange.reply_audio,
        heard=exchange.heard,
        latency_ms=latency_ms(exchange),
    )


def _steady(call: ToolCall) -> ToolCall:
    """Drop what differs from run to run, the id and the order of keys, so that snapshots hold."""
    return replace(call, id="", arguments=_sorted(call.arguments))


def _sorted(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _sorted(value[key]) for key in sorted(value)}
    return [_sorted(item) for item in value] if isinstance(value, list) else value
