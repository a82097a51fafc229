"""What the ``voice_agent`` fixture gives a test."""

import inspect
import math
import os
import re
from collections.abc import Coroutine, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, cast

import pytest

from pytest_voicebench.core.agent import Reply
from pytest_voicebench.core.clip import Clip
from pytest_voicebench.core.errors import InputError, did_you_mean
from pytest_voicebench.core.limits import Limits, merged
from pytest_voicebench.core.messages import Message
from pytest_voicebench.core.sample import AudioSource, Checks, Sample, Turn
from pytest_voicebench.core.transcript import Transcript
from pytest_voicebench.plugin.bench import Bench
from pytest_voicebench.plugin.items import Choice, backend_parameter
from pytest_voicebench.plugin.own_tests import DIALOGUE, marked_rubrics
from pytest_voicebench.results.record import Identity
from pytest_voicebench.run.dialogue import Dialogue
from pytest_voicebench.run.targets import variant_labels
from pytest_voicebench.run.toolbox import ToolLike
from pytest_voicebench.run.unseen import guarded_transcript

__tracebackhide__ = True

Utterance = str | Clip | os.PathLike[str]


_AUDIO_FILE = re.compile(r"\S+\.(wav|flac|mp3|ogg|opus|ulaw)", re.IGNORECASE)


def start_dialogue(bench: Bench, item: pytest.Item, choice: Choice, override: object) -> Dialogue:
    variant = bench.variant(choice, override, backend_parameter(item))
    language = choice.suite.language if choice.suite else bench.settings.language or "en"
    labels = variant_labels(bench.planned_variants(overridden=override is not None))
    file, _, test = item.nodeid.partition("::")
    test = _without_label(test, labels[choice.variant % len(labels)])
    identity = Identity(
        file, test, variant.target.name, variant.input, language, variant.condition.name, "official"
    )
    checks = Checks(rubrics=marked_rubrics(item))
    sample = Sample(id=test, turns=(), language=language, checks=checks, place=item.nodeid)
    function = getattr(item, "function", None)
    # A decorator may make a plain function of an async one, or the other way round.
    is_async = any(
        map(inspect.iscoroutinefunction, (function, function and inspect.unwrap(function)))
    )
    dialogue = Dialogue(bench.services, bench.background, identity, variant, sample, not is_async)
    item.stash[DIALOGUE] = dialogue
    return dialogue


def _without_label(test: str, label: str) -> str:
    """A test's recording, voice and noise must not depend on which other variants are run."""
    if not label:
        return test
    label = re.escape(label)
    return re.sub(rf"\[{label}\]$|(?<=\[){label}-|-{label}(?=[-\]])", "", test, count=1)


class _Configurable:
    def __init__(self, dialogue: Dialogue) -> None:
        self._dialogue = dialogue

    @property
    def transcript(self) -> Transcript:
        """The conversation so far."""
        transcript, conversation = self._dialogue.transcript, self._dialogue.conversation
        return guarded_transcript(transcript, conversation) if conversation else transcript

    def configure(
        self,
        *,
        instructions: str | None = None,
        extra_instructions: str | None = None,
        tools: Sequence[ToolLike] | None = None,
        results: Mapping[str, Any] | None = None,
        history: Sequence[Message | Mapping[str, str]] | None = None,
        vars: Mapping[str, object] | None = None,
        language: str | None = None,
        input: Literal["audio", "text"] | None = None,
        **limits: float | bool,
    ) -> None:
        """Set the conversation up. Only ``results`` can change once it has begun.

        ``tools`` are functions, which are run for real, or definitions. ``results`` gives a
        tool's canned result, a function to run, or an exception. ``limits`` hold for every turn.
        """
        dialogue = self._dialogue
        changes: dict[str, Any] = {
            "instructions": instructions,
            "extra_instructions": extra_instructions,
            "history": None if history is None else tuple(map(_message, history)),
            "vars": vars and {**dialogue.sample.vars, **{k: str(v) for k, v in vars.items()}},
            "language": language,
        }
        changes = {name: value for name, value in changes.items() if value is not None}
        if dialogue.conversation is not None and (changes or limits or input or tools is not None):
            raise InputError("Call configure() before the first turn; later it takes only results.")
        if input not in (None, "audio", "text"):
            raise InputError(f"configure(): input is 'audio' or 'text', not {input!r}.")
        if tools is not None:
            dialogue.toolbox.declare(tools)
        every_turn = Checks(limits=merged(dialogue.sample.every_turn.limits, _limits(limits)))
        dialogue.sample = replace(dialogue.sample, every_turn=every_turn, **changes)
        dialogue.variant = replace(dialogue.variant, input=input or dialogue.variant.input)
        dialogue.toolbox.results |= results or {}

    def _say(
        self,
        utterance: Utterance,
        interrupt_with: Utterance | None,
        interrupt_after_ms: float,
        backchannel: bool,
        limits: Mapping[str, Any],
    ) -> Coroutine[Any, Any, Reply]:
        checks = Checks(limits=_limits(limits))
        if interrupt_with is None:
            if backchannel:
                raise InputError(
                    "backchannel=True needs interrupt_with, the words to talk through."
                )
            return self._dialogue.play([_turn(utterance, checks=checks)])
        cut_in = _turn(
            interrupt_with,
            checks=checks,
            interrupt_after_ms=interrupt_after_ms,
            backchannel=backchannel,
        )
        return self._dialogue.play([_turn(utterance), cut_in])

    def _listen(self, limits: Mapping[str, Any]) -> Coroutine[Any, Any, Reply]:
        return self._dialogue.play(
            [(Turn(listen=True, checks=Checks(limits=_limits(limits))), None)]
        )


class VoiceAgent(_Configurable):
    """The ``voice_agent`` of an async test."""

    async def say(
        self,
        utterance: Utterance,
        *,
        interrupt_with: Utterance | None = None,
        interrupt_after_ms: float = 600,
        backchannel: bool = False,
        **limits: float | bool,
    ) -> Reply:
        """Say text, a clip or an audio file, answer the agent's calls, and return its reply.

        ``interrupt_with`` is said that long into the reply; the limits and the reply are then its.
        """
        return await self._say(utterance, interrupt_with, interrupt_after_ms, backchannel, limits)

    async def listen(self, **limits: float | bool) -> Reply:
        """Let the agent speak first."""
        return await self._listen(limits)


class SyncVoiceAgent(_Configurable):
    """The ``voice_agent`` of a plain test: ``VoiceAgent`` without ``await``."""

    def say(
        self,
        utterance: Utterance,
        *,
        interrupt_with: Utterance | None = None,
        interrupt_after_ms: float = 600,
        backchannel: bool = False,
        **limits: float | bool,
    ) -> Reply:
        return _run(self._say(utterance, interrupt_with, interrupt_after_ms, backchannel, limits))

    def listen(self, **limits: float | bool) -> Reply:
        return _run(self._listen(limits))


def _run(turn: Coroutine[Any, Any, Reply]) -> Reply:
    """Play a blocking dialogue's turn with no loop, in which a plain tool might refuse to run."""
    try:
        turn.send(None)
    except StopIteration as end:
        return cast(Reply, end.value)
    raise RuntimeError("A blocking dialogue was suspended.")


def _turn(utterance: Utterance, **fields: Any) -> tuple[Turn, Clip | None]:
    if isinstance(utterance, Clip):
        return Turn(**fields), utterance
    if isinstance(utterance, os.PathLike):
        return Turn(audio=AudioSource(file=Path(utterance)), **fields), None
    if not isinstance(utterance, str) or not utterance.strip():
        raise InputError(
            f"say() takes words, a Clip or the Path of an audio file, not {utterance!r}."
        )
    if _AUDIO_FILE.fullmatch(utterance):
        raise InputError(f"say() would read the name aloud. Write Path({utterance!r}).")
    return Turn(say=utterance, **fields), None


def _limits(limits: Mapping[str, Any]) -> Limits:
    known = Limits.__dataclass_fields__
    for name in limits.keys() - known.keys():
        hint = did_you_mean(name, known) or f" The limits are: {', '.join(known)}."
        raise InputError(f"voice_agent takes no argument '{name}'.{hint}")
    for name, value in limits.items():
        if value is not None and not (isinstance(value, int | float) and math.isfinite(value)):
            wanted = "True or False" if name == "audible" else "a number"
            raise InputError(f"voice_agent: {name} is {wanted}, not {value!r}.")
    return Limits(**limits)


def _message(message: Message | Mapping[str, Any]) -> Message:
    match message:
        case Message():
            return message
        case {"role": "user" | "assistant" as role, "content": str(content)} if len(message) == 2:
            return Message(role, content)
    raise InputError(
        "configure(): a message of history is {'role': 'user' or 'assistant', 'content': text}, "
        f"or a Message where it holds calls; not {message!r}."
    )
