"""Gather a run's results in one process, conclude it, and show the conclusion."""

import os
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from pytest_voicebench.core.errors import InputError, VoicebenchError
from pytest_voicebench.core.sample import Suite
from pytest_voicebench.plugin import snapshots
from pytest_voicebench.plugin.bench import Bench
from pytest_voicebench.plugin.refusal import refuse, usage_error
from pytest_voicebench.plugin.terminal import shortened_lists
from pytest_voicebench.report.plain import plain
from pytest_voicebench.report.terminal import summary_lines
from pytest_voicebench.results.record import Result
from pytest_voicebench.results.store import read_run
from pytest_voicebench.results.tally import counted, some_of
from pytest_voicebench.run.conclusion import RunFolder, shown
from pytest_voicebench.run.plan import Plan, gate_rules
from pytest_voicebench.run.scheduler import Halt
from pytest_voicebench.run.targets import case_of
from pytest_voicebench.run.trial import Played


class Reporting:
    def __init__(self, bench: Bench) -> None:
        options = bench.config.option
        self.plan: Plan | None = None
        self.halt: Halt | None = None
        self.refusal: Sequence[str] = ()
        # How many samples the whole run has, and how many of them this shard has.
        self.selected = self.planned = 0
        self.crashed: list[str] = []
        self._bench = bench
        self._updating = options.voicebench_update_baseline
        self.folder = RunFolder(
            bench.settings,
            resume=options.voicebench_resume,
            updating=self._updating,
            shard=options.voicebench_shard,
        )
        self._summary: dict[str, Any] | None = None
        self._lines: list[str] = []
        self._skipped: set[str] = set()
        self._served: set[str] = set()
        self._errors = 0
        self._was_cut_short = False
        bench.queue.keeper = self
        # Our items seem to lie in the root folder, whose snapshots syrupy would take for unused.
        options.no_cleanup = options.warn_unused_snapshots = True

    def begin(self, plan: Plan) -> list[Result]:
        earlier = self.folder.open()
        self.plan = self.plan.joined(plan) if self.plan else plan
        return earlier

    def keep(self, played: Played) -> None:
        self.folder.add(played.result, played.files)

    def flush(self) -> None:
        """Each result is on disk already."""

    def refuse(self, error: InputError) -> None:
        self.refusal = error.problems
        pytest.exit("refused")

    def expects_gate(self, suites: Sequence[Suite]) -> bool:
        """Tell, before any fixture has run, whether a baseline or threshold will be in force."""
        bench = self._bench
        try:
            baseline = bench.queue.baseline
        except InputError as error:
            refuse(bench.config, error)
            return False
        if self._updating or bench.config.option.voicebench_shard:
            return False
        rules = gate_rules(bench.settings)
        if rules.min_pass_rate is not None or rules.max_p95_latency_ms is not None:
            return True
        if baseline is None:
            return False
        if self.plan is not None:
            return self.plan.uses_baseline
        if bench.overriding_conftests():
            return any(key.suite == suite.name for key in baseline.entries for suite in suites)
        return any(
            baseline.covers(case_of(suite, entry, variant, bench.settings).identity)
            for suite in suites
            for entry in suite.entries
            for variant in bench.planned_variants(overridden=False)
        )

    @property
    def has_skipped_all(self) -> bool:
        return 0 < self.planned <= len(self._skipped)

    @property
    def _is_idle_shard(self) -> bool:
        """Tell whether this is a shard that had no sample, or skipped all that it had."""
        options = self._bench.config.option
        runs_tests = not (options.collectonly or getattr(options, "setuponly", False))
        is_idle = self.selected > 0 and self.planned <= len(self._skipped)
        return bool(options.voicebench_shard) and runs_tests and is_idle

    def gate_reasons(self) -> Sequence[str]:
        summary = self._conclude()
        return summary["gate"]["reasons"] if summary else ["No sample was scored."]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        status = getattr(report, "voicebench_status", None)
        self._errors += status == "error" and report.failed and report.when == "setup"
        if status == "unscored" and report.skipped:
            self._skipped.add(report.nodeid)
        elif status not in (None, "halted"):
            self._served.add(report.nodeid)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.selected, self.planned = self._bench.queue.counts(session)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        if not session.config.option.collectonly and not self._bench.overriding_conftests():
            self._bench.announce_default()
        try:
            outcome = yield
        except (pytest.exit.Exception, session.Failed, session.Interrupted):
            self._was_cut_short = True
            if self.refusal:
                raise usage_error(self.refusal) from None
            raise
        if self.refusal:
            raise usage_error(self.refusal)
        if self._errors <= self._bench.settings.max_errors:
            session.testsfailed -= self._errors
        return outcome

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        interrupted = exitstatus == pytest.ExitCode.INTERRUPTED
        try:
            if self._is_idle_shard and self.plan is None:
                # It leaves a summary even so, since merge refuses a missing one.
                self.begin(Plan(sample_count=self.selected, planned=self.planned))
                if exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
                    session.exitstatus = pytest.ExitCode.OK
            if (summary := self._conclude(interrupted)) is None:
                return
            self.folder.finish(summary)
            self._lines += snapshots.conclude(self._bench, self.folder.results)
            if self._updating and not interrupted:
                self._update_baseline()
            self._publish()
            is_red = not summary["gate"]["passed"]
        except (VoicebenchError, OSError) as error:
            self._lines.append(f"Error: {error}")
            is_red = True
        finally:
            self.folder.close()
        if is_red and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _conclude(self, interrupted: bool = False) -> dict[str, Any] | None:
        plan, folder = self.plan, self.folder
        is_due = self._is_idle_shard or not self.has_skipped_all
        if self._summary is None and plan and not self.refusal and is_due:
            # A skip at run time cannot be foreseen, so its conversation may be held or under way.
            self._bench.close()
            folder.drop(lambda result: not self._skipped.isdisjoint(result.command[-1:]))
            self._summary = folder.summary(
                plan,
                self._bench.queue.baseline,
                incomplete=self._why_incomplete(plan, interrupted),
                skipped=len(self._skipped),
                changed_snapshots=snapshots.failing(self._bench, folder.results),
            )
        return self._summary

    def _why_incomplete(self, plan: Plan, interrupted: bool) -> str | None:
        halt, allowed = self.halt or self._bench.queue.halt, self._bench.settings.max_errors
        if self.crashed:
            return f"The run is incomplete: an xdist worker crashed on {some_of(self.crashed)}."
        done = len({result.identity for result in self.folder.finished()})
        if done + len(self._skipped) >= plan.planned:
            # Every trial is in, but a re-run may be lacking, or -x may have come first.
            done = len(self._served - self._skipped)
            is_stopped_by_error = self._was_cut_short and 0 < self._errors <= allowed
            if done + len(self._skipped) >= plan.planned and not is_stopped_by_error:
                return None
        after = f"after {done:,} of {counted(plan.planned, 'sample')}"
        if halt is not None and not halt.is_fault:
            return f"The run is incomplete: {after}, {halt.message}."
        if halt is not None:
            return f"The run is incomplete: {after}, a fault that would hit them all stopped it."
        return (
            f"The run is incomplete: it {'was interrupted' if interrupted else 'stopped'} {after}."
        )

    def _update_baseline(self) -> None:
        config = self._bench.config
        self._lines += self.folder.update_baseline()
        if config.getoption("lf", False) or config.getoption("stepwise", False):
            self._lines.append(
                "Warning: these samples were picked by their last outcome (--lf), which biases "
                "the baseline. Record it again from a whole run."
            )

    def _publish(self) -> None:
        html, step_summary = (
            self._bench.settings.path("html"),
            os.environ.get("GITHUB_STEP_SUMMARY"),
        )
        self._lines.append(f"Results: {shown(self.folder.path)}")
        if html is None and not step_summary:
            return
        from pytest_voicebench.report.html import write_html
        from pytest_voicebench.report.markdown import markdown_summary

        run = read_run(self.folder.path)
        if html is not None:
            write_html([run], html)
            self._lines.append(f"Report: {shown(html)}")
        if step_summary:
            with Path(step_summary).open("a", encoding="utf-8") as file:
                file.write(markdown_summary(run) + "\n")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, None, None]:
        with shortened_lists(terminalreporter) as left_out:
            yield
        if self._summary is None and not self._lines:
            return
        terminalreporter.write_sep("=", "voicebench")
        width = self._bench.config.get_terminal_writer().fullwidth
        halt = self.halt or self._bench.queue.halt
        if left_out and halt is not None and halt.is_fault:
            # The item that carries this message is among those left out.
            left_out.append(plain(f"The run stopped: {halt.message}"))
        table = summary_lines(self._summary, width) if self._summary else []
        for line in (*table, *left_out, *map(plain, self._lines)):
            terminalreporter.write_line(line)
