"""A user's own agent: one function from a ``Request`` to a ``Reply``."""

import asyncio
import contextvars
import importlib
import inspect
import json
import math
import sys
import threading
import time
import traceback
import uuid
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import cache, partial
from numbers import Real
from pathlib import Path
from typing import Any, cast

from pytest_voicebench.core.agent import Agent, Reply, Request
from pytest_voicebench.core.backend import Abilities, Backend, Session, Setup
from pytest_voicebench.core.clip import Clip
from pytest_voicebench.core.errors import InputError, RunError, did_you_mean
from pytest_voicebench.core.messages import Message, ToolCall, ToolResult
from pytest_voicebench.core.transcript import Response
from pytest_voicebench.wire.keys import redact
from pytest_voicebench.wire.spec import ServiceSpec

_TEXT_ONLY_HINT = (
    "\nThe turn was spoken, so request.text is None and request.audio holds it. "
    "If the agent takes only text, pass --voicebench-input=text."
)


def create(spec: ServiceSpec) -> Backend:
    return FunctionBackend(cache(partial(load_callable, f"python:{spec.model or ''}")))


def from_function(function: Agent) -> Backend:
    return FunctionBackend(lambda: function)


def load_callable(reference: str) -> Callable[..., Any]:
    """Import ``python:module:name``, looking in the current folder too, or raise InputError."""
    module_name, _, name = reference.removeprefix("python:").rpartition(":")
    module_name = module_name.removeprefix("./").removesuffix(".py").replace("/", ".")
    if not name or not all(module_name.split(".")):
        raise InputError(
            f"'{reference}' names no function. Write python:MODULE:NAME, as in python:bot:agent."
        )
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    importlib.invalidate_caches()
    try:
        found: Any = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(
            f"{error.name}."
        ):
            raise InputError(
                f"{reference}: there is no module '{module_name}' in {Path.cwd()} or on the "
                "Python path. Run from the folder that holds it, or install it."
            ) from None
        raise InputError(f"{reference} could not be imported:\n{_users_trace(error)}") from None
    for part in name.split("."):
        if not hasattr(found, part):
            hint = did_you_mean(part, dir(found))
            raise InputError(f"{reference}: '{module_name}' has no '{name}'.{hint}")
        found = getattr(found, part)
    if not callable(found):
        raise InputError(f"{reference} is a {type(found).__name__}; name a function.")
    return cast(Callable[..., Any], found)


async def call_function(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a user's async or plain function; a plain one gets a thread of its own."""
    if inspect.iscoroutinefunction(function):
        return await function(*arguments)
    outcome: Future[tuple[Any, BaseException | None]] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result((function(*arguments), None))
        except BaseException as error:  # As a value, since a future refuses StopIteration.
            outcome.set_result((None, error))

    # A pool would cap the concurrency, and one stuck function would keep pytest from exiting.
    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    result, error = await asyncio.wrap_future(outcome)
    if error is not None:
        raise error
    return await result if inspect.isawaitable(result) else result


class FunctionBackend:
    abilities = Abilities()
    model = None

    def __init__(self, load: Callable[[], Agent]) -> None:
        self._load = load

    def check(self) -> None:
        agent = self._load()
        try:
            inspect.signature(agent).bind(Request())
        except TypeError:
            name = getattr(agent, "__name__", repr(agent))
            raise InputError(
                f"The agent {name} must be a function of one argument: def agent(request)."
            ) from None
        except ValueError:
            pass  # Compiled functions need not have a signature.

    async def prepare(self) -> None:
        self._load()

    @asynccontextmanager
    async def open(self, setup: Setup) -> AsyncIterator[Session]:
        yield _FunctionSession(self._load(), setup)

    async def aclose(self) -> None:
        """The function's resources are its owner's."""


class _FunctionSession:
    def __init__(self, agent: Agent, setup: Setup) -> None:
        self._agent = agent
        self._history = list(setup.history)
        self._blank = Request(
            tools=setup.tools,
            instructions=setup.instructions,
            language=setup.language,
            vars=dict(setup.vars),
            conversation_id=uuid.uuid4().hex,
        )

    async def say(self, utterance: str | Clip | None) -> Response:
        if isinstance(utterance, Clip):
            response = await self._ask(audio=utterance)
            self._history.append(Message("user", response.heard or ""))
        else:
            response = await self._ask(text=utterance)
            if utterance is not None:
                self._history.append(Message("user", utterance))
        return self._remember(response)

    async def send_results(self, results: Sequence[ToolResult]) -> Response:
        response = await self._ask(tool_results=tuple(results))
        self._history += [Message("tool", each.text, result=each) for each in results]
        return self._remember(response)

    async def _ask(self, **news: Any) -> Response:
        request = replace(self._blank, history=tuple(self._history), **news)
        started = time.perf_counter()
        try:
            reply = await call_function(self._agent, request)
        except (RunError, KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:  # sys.exit() and pytest.fail() are crashes too.
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise
            hint = _TEXT_ONLY_HINT if request.audio and "None" in str(error) else ""
            raise RunError(
                f"The agent raised {_users_trace(error)}{hint}", cause="agent_crashed"
            ) from None
        return _read_reply(reply, (time.perf_counter() - started) * 1000)

    def _remember(self, response: Response) -> Response:
        if response.made:
            self._history.append(Message("assistant", calls=tuple(r.call for r in response.made)))
            self._history += [Message("tool", each.text, result=each) for each in response.made]
        self._history.append(Message("assistant", response.text, response.calls))
        return response


def _read_reply(reply: Any, elapsed_ms: float) -> Response:
    if isinstance(reply, str):
        reply = Reply(text=reply)
    _expect(reply, Reply, "its reply", "a Reply or a str")
    _expect(reply.text, str | None, "Reply.text", "a str")
    _expect(reply.heard, str | None, "Reply.heard", "a str")
    _expect(reply.audio, Clip | None, "Reply.audio", "a Clip(pcm, rate)")
    _expect(reply.latency_ms, int | float | None, "Reply.latency_ms", "a number")
    _expect(reply.calls, list | tuple, "Reply.calls", "a list of ToolCall")
    _expect(reply.made, list | tuple, "Reply.made", "a list of ToolResult")
    if not math.isfinite(reply.latency_ms or 0):
        raise _bad_reply(f"{reply.latency_ms} as Reply.latency_ms; give a number or None")
    try:
        calls = tuple(map(read_call, reply.calls))
        made = tuple(
            ToolResult(read_call(each.call), each.output)
            if isinstance(each, ToolResult)
            else ToolResult(read_call(each))
            for each in reply.made
        )
    except ValueError as problem:
        raise _bad_reply(str(problem)) from None
    return Response(
        text=reply.text or "",
        calls=calls,
        made=made,
        audio=reply.audio and _read_audio(reply.audio),
        heard=reply.heard,
        latency_ms=elapsed_ms if reply.latency_ms is None else reply.latency_ms,
    )


def _read_audio(audio: Clip) -> Clip:
    _expect(audio.pcm, bytes | bytearray | memoryview, "Reply.audio.pcm", "16-bit samples as bytes")
    if not (isinstance(audio.rate, Real) and audio.rate > 0):
        raise _bad_reply(f"{audio.rate!r} as Reply.audio.rate; give the samples a second")
    pcm = bytes(audio.pcm)
    return Clip(pcm[: len(pcm) & ~1], audio.rate)


def read_call(call: Any) -> ToolCall:
    """Copy anything with a name and arguments as a service would send it.

    Raises ``ValueError`` with what was given and what to give instead.
    """

    def get(key: str) -> Any:
        return call.get(key) if isinstance(call, Mapping) else getattr(call, key, None)

    name, arguments = get("name"), get("unparsed") or get("arguments") or {}
    if not isinstance(name, str):
        raise ValueError(f"{_kind_of(call)} as a call; give one with a name and arguments")
    # Other frameworks' names for them: read as no arguments, the call would be misjudged.
    if get("arguments") is None and (renamed := get("args") or get("input")):
        if not isinstance(renamed, Mapping):
            raise ValueError(f"{_kind_of(renamed)} as the arguments of {name}; give a dict")
        arguments = renamed
    if not isinstance(arguments, Mapping | str):
        raise ValueError(f"{_kind_of(arguments)} as the arguments of {name}; give a dict")
    if not isinstance(arguments, str):
        try:
            arguments = json.dumps(dict(arguments), default=str)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} arguments that are not JSON: {error}") from None
    return ToolCall.from_json(str(name), arguments, get("id") or f"call_{uuid.uuid4().hex[:24]}")


def _expect(value: Any, kind: Any, what: str, wanted: str) -> None:
    if not isinstance(value, kind):
        raise _bad_reply(f"{_kind_of(value)} as {what}; give {wanted}")


def _kind_of(value: Any) -> str:
    return "None" if value is None else f"a {type(value).__name__}"


def _bad_reply(problem: str) -> RunError:
    return RunError(f"The agent gave {problem}.", cause="bad_reply")


def _users_trace(error: BaseException) -> str:
    """The exception, then its frames without ours and the import machinery's."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename not in (__file__, importlib.__file__)
        and not frame.filename.startswith("<frozen importlib")
    ]
    lines = [*traceback.format_exception_only(error), *traceback.format_list(frames)]
    return redact("".join(lines).rstrip())
