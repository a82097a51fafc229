"""The Responses API, the only place where the newest text models use tools."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pytest_voicebench.backends.posting import PostingBackend, PostingSession
from pytest_voicebench.core.backend import Abilities, Backend, Session, Setup
from pytest_voicebench.core.errors import RunError
from pytest_voicebench.wire.responses import ResponsesState
from pytest_voicebench.wire.shapes import Json
from pytest_voicebench.wire.spec import ServiceSpec

_ABOUT_INCLUDE = re.compile(r"encrypted content is not supported|at include\b", re.IGNORECASE)


def create(spec: ServiceSpec) -> Backend:
    return ResponsesBackend(spec)


class ResponsesBackend(PostingBackend):
    abilities = Abilities(hears=False, speaks=False, prefers_text=True)
    # A model that does not reason refuses to ``include`` its reasoning.
    _refuses_include = False

    @asynccontextmanager
    async def open(self, setup: Setup) -> AsyncIterator[Session]:
        yield PostingSession(ResponsesState(self.spec, self.endpoint, setup), self._post)

    async def _post(self, body: Json) -> tuple[Json, Json]:
        if self._refuses_include:
            body.pop("include", None)
        try:
            reply = await self.api.post("/responses", body)
        except RunError as error:
            ours = "include" in body and "include" not in self.spec.options
            if not (
                ours and error.cause == "request_refused" and _ABOUT_INCLUDE.search(str(error))
            ):
                raise
            self._refuses_include = True
            return await self._post(body)
        reasoning = reply.get("reasoning") or body.get("reasoning")
        effort = reasoning.get("effort") if isinstance(reasoning, dict) else None
        return reply, {"reasoning_effort": effort} if isinstance(effort, str) else {}
