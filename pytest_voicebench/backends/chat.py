"""Chat Completions, at OpenAI or any compatible server."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pytest_voicebench.backends.posting import PostingBackend, PostingSession
from pytest_voicebench.core.backend import Abilities, Session, Setup
from pytest_voicebench.core.errors import RunError
from pytest_voicebench.wire.chat import ChatState
from pytest_voicebench.wire.shapes import Json
from pytest_voicebench.wire.spec import ServiceSpec

_EFFORT = "reasoning_effort"


def create(spec: ServiceSpec) -> "ChatBackend":
    return ChatBackend(spec)


class ChatBackend(PostingBackend):
    abilities = Abilities(prefers_text=True)
    # Some models use tools here only with reasoning off; their first refusal tells us.
    _tools_need_no_effort = False

    @asynccontextmanager
    async def open(self, setup: Setup) -> AsyncIterator[Session]:
        yield PostingSession(ChatState(self.spec, self.endpoint, setup), self._post)

    async def _post(self, body: Json) -> tuple[Json, Json]:
        """Post one request; return the reply, and the reasoning effort if one was sent."""
        if self._tools_need_no_effort and "tools" in body:
            body = {_EFFORT: "none", **body}
        try:
            reply = await self.api.post("/chat/completions", body)
        except RunError as error:
            if error.cause != "request_refused" or _EFFORT not in str(error) or "tools" not in body:
                raise
            if _EFFORT not in body:
                self._tools_need_no_effort = True
                return await self._post(body)
            fix = f"name the backend responses:{self.model}"
            if _EFFORT in self.spec.options:
                fix = f"change {_EFFORT} in the backend's options, or {fix}"
            raise RunError(
                f"{self.model} will not use tools in Chat Completions with {_EFFORT} "
                f"'{body[_EFFORT]}'. It needs the Responses API: {fix}. {error}",
                cause="needs_responses_api",
                fatal=True,
            ) from None
        return reply, {_EFFORT: body[_EFFORT]} if _EFFORT in body else {}
