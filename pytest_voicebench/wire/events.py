"""What a streaming service tells us, in no protocol's own words."""

from dataclasses import dataclass

from pytest_voicebench.core.clip import Clip
from pytest_voicebench.core.line import Finished

__all__ = ["Event", "Finished", "Sound", "SpeechStarted", "Words"]


@dataclass(frozen=True, slots=True)
class Sound:
    """A piece of the agent's speech, in whole samples. Gemini has no ``item_id``."""

    clip: Clip
    item_id: str = ""


@dataclass(frozen=True, slots=True)
class Words:
    """A piece of the agent's text, or of the transcript of its speech."""

    text: str
    item_id: str = ""


@dataclass(frozen=True, slots=True)
class SpeechStarted:
    """The service heard the caller begin. For Gemini: it dropped the reply for that reason."""


Event = Sound | Words | SpeechStarted | Finished
