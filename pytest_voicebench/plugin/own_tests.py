"""Hooks for any test that uses us: the ``judge`` marker, and errors that stay errors."""

from collections.abc import Generator
from typing import Any

import pytest

from pytest_voicebench.core.errors import InputError, VoicebenchError
from pytest_voicebench.core.sample import Rubric
from pytest_voicebench.core.transcript import Transcript
from pytest_voicebench.plugin.bench import Bench
from pytest_voicebench.plugin.items import (
    CHOICE_FIXTURE,
    HEADLINE,
    STATUS,
    choice_of,
    fail,
    may_skip,
)
from pytest_voicebench.plugin.refusal import refuse
from pytest_voicebench.report.plain import plain
from pytest_voicebench.run.conversation import Conversation
from pytest_voicebench.run.dialogue import Dialogue
from pytest_voicebench.run.judging import settle
from pytest_voicebench.run.needs import ADD_A_JUDGE
from pytest_voicebench.scoring.rubrics import ask_rubric
from pytest_voicebench.wire.keys import redact

DIALOGUE = pytest.StashKey[Dialogue]()

_JUDGED_FIXTURES = {"voice_agent", "_voicebench_conversation"}


def rubrics_of(item: pytest.Item) -> tuple[Rubric, ...]:
    """Return the rubrics of a test of ours. On other tests the marker may be someone else's."""
    fixtures = getattr(item, "fixturenames", ())
    if DIALOGUE in item.stash or not _JUDGED_FIXTURES.isdisjoint(fixtures):
        return marked_rubrics(item)
    if CHOICE_FIXTURE in fixtures and item.get_closest_marker("judge"):
        raise InputError(
            f"{item.nodeid} is marked judge but has no reply to judge. Add the argument "
            "voicebench_transcript or voice_agent."
        )
    return ()


def marked_rubrics(item: pytest.Item) -> tuple[Rubric, ...]:
    """Read the ``judge`` markers, top first."""
    rubrics = []
    for mark in reversed(list(item.iter_markers("judge"))):
        is_question = len(mark.args) == 1 and isinstance(mark.args[0], str) and mark.args[0].strip()
        if not is_question or mark.kwargs.keys() - {"by_ear"}:
            raise InputError(
                f"{item.nodeid}: give the judge one yes-or-no question, as in "
                '@pytest.mark.judge("Does the reply confirm the time?"). It also takes by_ear=True.'
            )
        rubrics.append(Rubric(mark.args[0], by_ear=bool(mark.kwargs.get("by_ear"))))
    return tuple(rubrics)


def _raise_outage(item: pytest.Item) -> None:
    """A test that catches a service's error, or wraps it in another, has still shown nothing."""
    if DIALOGUE in item.stash and (error := item.stash[DIALOGUE].error):
        raise error


def _hide_secrets(report: pytest.TestReport) -> None:
    """A test gets its reply unchanged, so its assertions, locals and prints may hold a key."""
    report.sections = [(title, redact(text)) for title, text in report.sections]
    if report.longrepr and not isinstance(report.longrepr, tuple):
        text = report.longreprtext
        if (hidden := redact(text)) != text:
            report.longrepr = hidden


class OwnTests:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        try:
            judged = [item for item in items if rubrics_of(item) and not may_skip(item)]
            if judged and self._bench.services.judge is None and not config.option.collectonly:
                raise InputError(
                    f"{judged[0].nodeid} needs a judge, and none is named. {ADD_A_JUDGE}"
                )
        except InputError as error:
            refuse(config, error)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        try:
            yield  # A failure of the body is raised here, so no ruling is paid for.
        except (Exception, pytest.fail.Exception, pytest.xfail.Exception):
            _raise_outage(item)
            raise
        _raise_outage(item)
        if rubrics := rubrics_of(item):
            if DIALOGUE in item.stash:
                dialogue = item.stash[DIALOGUE]
                conversation, transcript = dialogue.conversation, dialogue.transcript
            else:
                conversation = getattr(item, "funcargs")["_voicebench_conversation"]  # noqa: B009
                transcript = conversation.transcript
            if conversation is None or not transcript.responses:
                raise InputError("There is no reply to judge: the test never called say or listen.")
            if misses := self._bench.wait(self._misses(rubrics, conversation, transcript)):
                item.stash[HEADLINE] = misses[0].splitlines()[0]
                fail("\n".join([*misses, f"Reply: {transcript.reply}"]))

    async def _misses(
        self, rubrics: tuple[Rubric, ...], conversation: Conversation, transcript: Transcript
    ) -> list[str]:
        style, misses = self._bench.settings.judge_style or "fair", []
        for rubric in rubrics:
            asked = len(conversation.rulings)
            verdict = await settle(ask_rubric(rubric, transcript, style=style), conversation.ask)
            if not verdict.passed:
                reasons = [f"Because: {each.reasoning}" for each in conversation.rulings[asked:]]
                misses.append("\n".join([verdict.message, *reasons]))
        conversation.keep_recording()
        return misses

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[Any]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        error = call.excinfo.value if call.excinfo else None
        if isinstance(error, VoicebenchError):
            # Our own frames would tell the user nothing.
            cause = getattr(error, "cause", None)
            text = f"{cause}: {error}" if cause and HEADLINE not in item.stash else str(error)
            item.stash.setdefault(HEADLINE, text.partition("\n")[0])
            call.excinfo = pytest.CallInfo.from_call(lambda: fail(text), call.when).excinfo
        report = yield
        if isinstance(error, VoicebenchError):
            # Neither an xfail mark nor JUnit may take a broken service for a wrong answer.
            # Both tell an error from a failure only by the phase.
            vars(report).pop("wasxfail", None)
            report.outcome = "failed"
            report.when = "setup" if report.when == "call" else report.when
        if choice_of(item).scored:
            vars(report)["voicebench_status"] = item.stash.get(STATUS, "unscored")
        crash = getattr(report.longrepr, "reprcrash", None)
        if report.failed and crash is not None and HEADLINE in item.stash:
            crash.message = plain(redact(item.stash[HEADLINE]))
        if not choice_of(item).scored:
            _hide_secrets(report)
        return report
