"""What we send to Gemini Live."""

import re
from collections.abc import Iterator, Sequence
from urllib.parse import urlsplit

from pytest_voicebench.core.backend import Setup
from pytest_voicebench.core.messages import Message, ToolResult
from pytest_voicebench.wire.shapes import Json, merged, sound_text
from pytest_voicebench.wire.spec import ServiceSpec
from pytest_voicebench.wire.tools import ToolNames, arguments_text, with_call_ids
from pytest_voicebench.wire.vendors import join_url

INPUT_RATE = 16000

_PATH = "/ws/google.ai.generativelanguage.v1beta.GenerativeService.BidiGenerateContent"
_VERTEX_PATH = "/ws/google.cloud.aiplatform.v1beta1.LlmBidiService/BidiGenerateContent"


def is_vertex(url: str) -> bool:
    parts = urlsplit(url)
    return "aiplatform" in f"{parts.hostname}{parts.path}"


def gemini_url(base: str) -> str:
    parts = urlsplit(base)
    if "BidiGenerateContent" in parts.path:
        return join_url(base, "", socket=True)
    root = parts._replace(path=re.sub(r"/v1\w*/?$", "", parts.path)).geturl()
    return join_url(root, _VERTEX_PATH if is_vertex(base) else _PATH, socket=True)


def setup_frame(spec: ServiceSpec, setup: Setup, names: ToolNames, *, vad: bool) -> Json:
    """Describe the whole session. Without ``vad`` we mark each turn's start and end."""
    model = spec.model or ""
    # Live models close the socket when asked for text, so their words come as a transcript.
    generation: Json = {"responseModalities": ["AUDIO"]}
    body: Json = {
        "model": model if "/" in model else f"models/{model}",
        "generationConfig": generation,
        "outputAudioTranscription": {},
    }
    if spec.voice:
        voice = {"prebuiltVoiceConfig": {"voiceName": spec.voice}}
        generation["speechConfig"] = {"voiceConfig": voice}
    if setup.instructions:
        body["systemInstruction"] = {"parts": [{"text": setup.instructions}]}
    if setup.transcribe:
        body["inputAudioTranscription"] = {}
    if not vad:
        body["realtimeInputConfig"] = {"automaticActivityDetection": {"disabled": True}}
    if setup.tools:
        # Newer models talk on without a result unless told to wait; these two cannot be told.
        waits = not ("thinking" in model or is_vertex(spec.url or ""))
        declared = [
            {
                "name": tool["name"],
                "description": tool["description"],
                "parametersJsonSchema": tool["parameters"],
            }
            | ({"behavior": "BLOCKING"} if waits else {})
            for tool in map(names.declare, setup.tools)
        ]
        body["tools"] = [{"functionDeclarations": declared}]
    return {"setup": merged(body, spec.options)}


def history_frame(history: Sequence[Message], names: ToolNames) -> Json:
    """Past calls and results go as text: no recorded session shows them accepted as parts."""
    turns = []
    for message in with_call_ids(history):
        lines = [message.content]
        lines += [f"(Called {names.outward(c.name)}: {arguments_text(c)})" for c in message.calls]
        if result := message.result:
            lines = [f"({names.outward(result.call.name)} returned: {result.text})"]
        if text := "\n".join(filter(None, lines)):
            role = "model" if message.role == "assistant" else "user"
            turns.append({"role": role, "parts": [{"text": text}]})
    return {"clientContent": {"turns": turns, "turnComplete": False}}


def text_frame(text: str) -> Json:
    turn = {"role": "user", "parts": [{"text": text}]}
    return {"clientContent": {"turns": [turn], "turnComplete": True}}


def audio_frames(pcm: bytes) -> Iterator[Json]:
    """Cut 16 kHz sound into frames of at most a second."""
    for start in range(0, len(pcm), 2 * INPUT_RATE):
        data = sound_text(pcm[start : start + 2 * INPUT_RATE]).decode()
        yield {
            "realtimeInput": {"audio": {"data": data, "mimeType": f"audio/pcm;rate={INPUT_RATE}"}}
        }


def results_frame(results: Sequence[ToolResult], names: ToolNames) -> Json:
    answers = [
        ({"id": result.call.id} if result.call.id else {})
        | {"name": names.outward(result.call.name), "response": {"output": result.output}}
        for result in results
    ]
    return {"toolResponse": {"functionResponses": answers}}
