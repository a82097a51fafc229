"""Write a conversation and its verdict down as the fields of a result."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from pytest_voicebench.core.clip import Clip
from pytest_voicebench.core.errors import RunError
from pytest_voicebench.core.files import digest
from pytest_voicebench.core.limits import merged
from pytest_voicebench.core.messages import Message, ToolCall, ToolResult
from pytest_voicebench.core.transcript import Exchange, Transcript
from pytest_voicebench.core.verdict import Verdict
from pytest_voicebench.run.caller import scripts
from pytest_voicebench.run.conversation import Conversation
from pytest_voicebench.scoring.timing import turn_measures
from pytest_voicebench.wire.keys import redact

LONGEST_TOOL_TEXT = 4000


class AudioFiles:
    """Names clips by content as a result is described, to be compressed afterwards."""

    def __init__(self, keep: bool) -> None:
        self._keep = keep
        self._channels: dict[str, tuple[Clip, ...]] = {}

    def __bool__(self) -> bool:
        return bool(self._channels)

    def name(self, *channels: Clip | None) -> str | None:
        clips = tuple(clip for clip in channels if clip is not None)
        if not self._keep or not any(clip.pcm for clip in clips):
            return None
        from pytest_voicebench.audio.compress import SUFFIX

        name = f"audio/{digest([digest(clip.pcm) for clip in clips])}{SUFFIX}"
        self._channels[name] = clips
        return name

    def compress(self) -> dict[str, bytes]:
        from pytest_voicebench.audio.compress import compress

        return {name: compress(*clips) for name, clips in self._channels.items()}


def describe(
    conversation: Conversation,
    verdict: Verdict,
    error: RunError | None,
    files: AudioFiles,
    *,
    is_judged: bool,
) -> dict[str, Any]:
    """An ``error`` that came once the agent ``is_judged`` is only noted."""
    transcript, sample = conversation.transcript, conversation.sample
    exchanges = transcript.exchanges
    turns = [exchange.turn for exchange in exchanges] or sample.turns
    heard = [exchange.heard for exchange in exchanges if exchange.heard is not None]
    is_synthesised = conversation.variant.input == "audio" and any(map(scripts, sample.all_turns))
    notes = {key: note for each in transcript.responses for key, note in each.notes.items()}
    fields = {
        "benchmark": sample.benchmark,
        "digest": sample.digest,
        "replayed": conversation.is_replay,
        "model": conversation.variant.target.backend.model,
        "voice": conversation.voice.name if is_synthesised else None,
        "calls": calls_as_json(transcript.calls),
        # Hidden now, since a report may cut the text in the middle of a secret.
        "reply": redact(transcript.reply),
        "request": "\n".join(turn.say for turn in turns if turn.say),
        "heard": "\n".join(heard) if heard else None,
        "usage": conversation.usage,
        "notes": notes | ({"later_error": error.cause} if error and is_judged else {}),
        "rulings": [asdict(ruling) for ruling in conversation.rulings],
        "conversation": list(_entries(transcript, files)),
        "timeline": _timeline(transcript, files),
    }
    if error is not None and not is_judged:
        return {**fields, "outcome": "error", "cause": error.cause, "message": redact(str(error))}
    limits = merged(*(checks.limits for checks in sample.all_checks))
    measures = [turn_measures(each, limits, language=sample.language) for each in exchanges]
    return {
        **fields,
        "outcome": "pass" if verdict.passed else "fail",
        "cause": verdict.cause,
        "message": redact(verdict.message),
        "where": verdict.where,
        "expected": verdict.expected,
        "actual": verdict.actual,
        "differences": [asdict(difference) for difference in verdict.differences],
        "metrics": verdict.metrics,
        "measures": measures if any(measures) else (),
        "latency_ms": latency_ms(exchanges[-1]) if exchanges else None,
        "stop_ms": measures[-1].get("stop_ms") if measures else None,
    }


def calls_as_json(calls: Sequence[ToolCall]) -> list[dict[str, Any]]:
    return [
        {"name": call.name, "arguments": call.arguments}
        | ({} if call.unparsed is None else {"unparsed": call.unparsed})
        for call in calls
    ]


def latency_ms(exchange: Exchange) -> float | None:
    """From the end of the caller's turn to the agent's first sound or text.

    Without a live clock, that is the time of each response up to the first that says something.
    """
    if measures := exchange.measures:
        return measures.get("latency_ms", measures.get("tool_latency_ms"))
    waited = 0.0
    for response in exchange.responses:
        waited += response.latency_ms or 0
        if response.text or response.audio:
            return None if response.latency_ms is None else round(waited, 1)
    return None


def _entries(transcript: Transcript, files: AudioFiles) -> Iterator[dict[str, Any]]:
    for message in transcript.history:
        yield _history_entry(message) | {"history": True}
    for exchange in transcript.exchanges:
        turn = exchange.turn
        if not turn.listen:
            text = turn.say or (turn.sound and f"({turn.sound})")
            yield _entry("user", text=text, heard=exchange.heard, audio=files.name(exchange.audio))
        for index, response in enumerate(exchange.responses):
            for made in response.made:
                yield _entry("assistant", calls=calls_as_json([made.call]))
                yield _tool_entry(made)
            yield _entry(
                "assistant",
                text=response.text,
                spoken=response.spoken,
                calls=calls_as_json(response.calls),
                audio=files.name(response.audio),
                ended=response.ended,
            )
            for results in exchange.results[index : index + 1]:
                yield from map(_tool_entry, results)


def _history_entry(message: Message) -> dict[str, Any]:
    if message.result is not None:
        return _tool_entry(message.result)
    return _entry(message.role, text=message.content, calls=calls_as_json(message.calls))


def _tool_entry(result: ToolResult) -> dict[str, Any]:
    text = result.text
    if len(text) > LONGEST_TOOL_TEXT:
        text = f"{text[:LONGEST_TOOL_TEXT]}… ({len(text):,} characters in all)"
    return _entry("tool", name=result.call.name, text=text)


def _entry(role: str, **fields: Any) -> dict[str, Any]:
    return {"role": role, **{name: value for name, value in fields.items() if value}}


def _timeline(transcript: Transcript, files: AudioFiles) -> dict[str, Any] | None:
    if (call := transcript.recording) is None:
        return None
    audio = files.name(call.caller, call.agent)
    return {"caller": call.caller_speech, "agent": call.agent_speech, "audio": audio}
