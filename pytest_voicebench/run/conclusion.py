"""Keep a run's results as they come, and draw its conclusion: gate, summary and baseline."""

import contextlib
import math
import os
import time
import uuid
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pytest_voicebench.core.errors import InputError
from pytest_voicebench.core.files import write_atomically
from pytest_voicebench.results import scores
from pytest_voicebench.results.baseline import Baseline, update_baseline
from pytest_voicebench.results.gate import GateRules, GateVerdict
from pytest_voicebench.results.record import Identity, Result
from pytest_voicebench.results.store import RunWriter, read_run
from pytest_voicebench.results.summary import summarize
from pytest_voicebench.results.tally import counted, finished
from pytest_voicebench.run.plan import Plan, baseline_path, gate_for, gate_rules
from pytest_voicebench.run.settings import Settings


class RunFolder:
    """A run's folder, which is made only when the run has been accepted."""

    def __init__(
        self, settings: Settings, *, resume: bool, updating: bool, shard: str | None
    ) -> None:
        self._results: dict[tuple[Identity, int], Result] = {}
        self._dropped: list[Result] = []
        self._settings = settings
        self._resume = resume
        self._updating = updating
        self._shard = shard
        self._writer: RunWriter | None = None
        self._started = datetime.now(UTC)
        self._clock = time.monotonic()
        name = f"{self._started:%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}"
        self.path = settings.path("out") or settings.project / ".voicebench" / "runs" / name
        if resume and settings.out is None:
            raise InputError(
                "--voicebench-resume needs the run's folder: add --voicebench-out=DIR."
            )

    def open(self) -> list[Result]:
        """Take the folder, and return the results to resume from. Raises ``InputError``."""
        if self._writer is None:
            self._writer = RunWriter(self.path, resume=self._resume)
            if self._settings.out is None:
                with contextlib.suppress(OSError):
                    (self.path.parents[1] / ".gitignore").write_text("*\n")
        # A replay is free, and must neither stand in for a live answer nor hide behind one.
        if self._settings.record == "replay":
            return []
        return [each for each in self._writer.earlier if not each.replayed]

    @property
    def results(self) -> list[Result]:
        """This run's, each trial once."""
        return list(self._results.values())

    def add(self, result: Result, files: Mapping[str, bytes]) -> None:
        assert self._writer is not None
        self._results[result.identity, result.trial] = replace(result, conversation=())
        self._writer.add(result)
        # The result is safe; a full disk will show at the next one.
        with contextlib.suppress(OSError):
            for name, content in files.items():
                write_atomically(self.path / name, content)

    def stored(self) -> list[Result]:
        """Read back, whole, the results that this run has written so far."""
        written = read_run(self.path).results if self._results else []
        return [each for each in written if (each.identity, each.trial) in self._results]

    def drop(self, is_unwanted: Callable[[Result], bool]) -> None:
        """Count these results for nothing but their cost."""
        for result in filter(is_unwanted, self.results):
            self._dropped.append(self._results.pop((result.identity, result.trial)))

    def finished(self) -> list[Result]:
        return finished(self.results, self._settings.trials)

    def summary(
        self,
        plan: Plan,
        baseline: Baseline | None,
        *,
        incomplete: str | None,
        skipped: int,
        changed_snapshots: Collection[Identity],
    ) -> dict[str, Any]:
        """Gate and summarise the run."""
        settings = self._settings
        rules, notes = gate_rules(settings), [*plan.notes, *self._resumed()]
        if self._shard:
            # A part can show a broken sample or an error, but not a rate or a drop.
            tolerant = None if rules.min_pass_rate is None else 0
            rules = GateRules(
                min_pass_rate=tolerant, min_drop=math.inf, max_errors=rules.max_errors
            )
            notes = [
                *notes,
                f"This is shard {self._shard}: pytest-voicebench merge gates the whole.",
            ]
        gate = gate_for(rules, plan, baseline, updating=self._updating)
        is_idle_shard = self._shard is not None and plan.planned <= skipped
        verdict = (
            GateVerdict(True)
            if is_idle_shard
            else gate.verdict(self.results, incomplete=incomplete, skipped=skipped)
        ).with_changed_snapshots(changed_snapshots)
        verdict = replace(verdict, notes=(*notes, *verdict.notes))
        stated = {
            **asdict(gate_rules(settings)),
            **{key: getattr(settings, key) for key in ("trials", "seed", "limit", "per_group")},
            **{key: getattr(settings, key) for key in ("concurrency", "record", "budget")},
            "baseline": shown(baseline_path(settings)) if plan.uses_baseline else None,
            "shard": self._shard,
            "sample_count": plan.sample_count,
            "method": plan.method,
        }
        extra = {
            "incomplete": incomplete,
            "cost_usd": scores.cost([*self.results, *self._dropped]),
            "changed_snapshots": [each._asdict() for each in changed_snapshots],
            "skipped": skipped,
            "planned": plan.planned,
            "selection": plan.selection,
            "started": self._started.isoformat(timespec="seconds"),
            "seconds": round(time.monotonic() - self._clock, 1),
            "version": version("pytest-voicebench"),
        }
        baseline = baseline if plan.uses_baseline else None
        return summarize(
            self.results, settings=stated, verdict=verdict, baseline=baseline, extra=extra
        )

    def _resumed(self) -> list[str]:
        def marks(result: Result) -> object:
            return result.identity, result.trial, result.method, result.seconds, result.latency_ms

        earlier = {marks(each) for each in self.open() if each.outcome != "error"}
        if not (reused := sum(marks(each) in earlier for each in self.results)):
            return []
        held = counted(len(self._results), "conversation")
        return [f"Resumed: an earlier run held {reused:,} of the {held}."]

    def finish(self, summary: Mapping[str, Any]) -> None:
        """Write the summary. A complete run keeps just what that counts. Raises ``RunError``."""
        assert self._writer is not None
        self._writer.discard(self._dropped)
        if not summary["incomplete"]:
            earlier, used = self._writer.earlier, self._results
            self._writer.set_aside(r for r in earlier if (r.identity, r.trial) not in used)
        self._writer.finish(summary)

    def update_baseline(self) -> list[str]:
        return update_baseline(Path(shown(baseline_path(self._settings))), self.finished())

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()


def shown(path: Path) -> str:
    """Write a path from the current folder if it lies there, so that it holds on any machine."""
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
