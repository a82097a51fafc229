"""What a run sets out to do: its samples, its baseline, and the method that its scores state."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pytest_voicebench.core.errors import InputError
from pytest_voicebench.core.files import digest
from pytest_voicebench.results.baseline import (
    DEFAULT_FILE,
    Baseline,
    baseline_to_update,
    read_baseline,
)
from pytest_voicebench.results.gate import Gate, GateRules
from pytest_voicebench.results.shards import read_shard
from pytest_voicebench.run.services import Services
from pytest_voicebench.run.settings import Settings
from pytest_voicebench.run.targets import Case, portable
from pytest_voicebench.wire.spec import ServiceSpec


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    """Plain values only, so that an xdist worker can send it to the controller.

    ``sample_count`` and ``selection`` are the whole run's; ``planned`` counts this shard's.
    """

    sample_count: int
    planned: int
    selection: str | None = None
    uses_baseline: bool = False
    method: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def joined(self, later: "Plan") -> "Plan":
        """Take in a plan for another parameter of the ``voicebench_backend`` fixture."""
        method = {**later.method, **{key: each for key, each in self.method.items() if each}}
        method["backends"] = {**self.method["backends"], **later.method["backends"]}
        return replace(self, method=method)


def parse_shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if (shard := read_shard(text)) is None:
        raise InputError(f"--voicebench-shard={text}: write I/N with I from 1 to N, as in 2/4.")
    return shard


def baseline_path(settings: Settings) -> Path:
    return settings.path("baseline") or settings.project / DEFAULT_FILE


def find_baseline(settings: Settings, *, updating: bool) -> Baseline | None:
    """Read the baseline. One that is named must exist, unless this run is to write it."""
    path = baseline_path(settings)
    if updating:
        return baseline_to_update(path)
    return read_baseline(path) if settings.baseline or path.exists() else None


def gate_rules(settings: Settings) -> GateRules:
    return GateRules(**{name: getattr(settings, name) for name in GateRules.__dataclass_fields__})


def gate_for(rules: GateRules, plan: Plan, baseline: Baseline | None, *, updating: bool) -> Gate:
    baseline = baseline if plan.uses_baseline else None
    return Gate(rules, baseline, plan.sample_count, updating=updating)


def make_plan(
    services: Services,
    cases: Sequence[Case],
    baseline: Baseline | None,
    *,
    sample_count: int,
    planned: int,
    updating: bool,
    parameters: Collection[str] = (),
) -> Plan:
    """Plan a run of ``cases``, those of every shard. Raises ``InputError``.

    ``parameters`` are those of a ``voicebench_backend`` whose other agents are not known yet.
    """
    settings = services.settings
    samples = {case.identity[:2] for case in cases}
    suffixes = tuple(f"-{each}" for each in parameters)
    uses_baseline = baseline is not None and (
        any(baseline.covers(case.identity) for case in cases)
        or any(
            key[:2] in samples
            and (key.backend.endswith(suffixes) or key.backend in settings.backends)
            for key in (baseline.entries if parameters else ())
        )
    )
    notes = []
    if baseline is not None and not uses_baseline and not updating:
        problem = f"{baseline_path(settings)} holds no sample of this run ({_kinds(cases)})"
        if settings.baseline:
            raise InputError(f"{problem}. Record them with --voicebench-update-baseline.")
        notes.append(f"{problem}, so it is not used.")
    is_spoken = any(case.variant.input == "audio" for case in cases)
    targets = {case.variant.target.name: case.variant.target for case in cases}
    judge = services.judge.model.spec if services.judge else None
    method = {
        "suites": {case.suite.name: case.suite.revision for case in cases},
        "backends": {name: _label(target.spec) for name, target in targets.items()},
        "match": settings.match,
        "protocol": settings.protocol,
        "history": settings.history,
        "judge": _label(judge),
        "judge_style": settings.judge_style,
        "tts": _label(services.tts) if is_spoken else None,
        "stt": _label(services.stt),
        "voices": list(settings.voice),
    }
    return Plan(
        sample_count=sample_count,
        planned=planned,
        selection=digest(sorted(samples if parameters else (case.identity for case in cases))),
        uses_baseline=uses_baseline,
        method=method,
        notes=notes,
    )


def _label(spec: ServiceSpec | None) -> str | None:
    return None if spec is None else portable(spec).label


def _kinds(cases: Iterable[Case]) -> str:
    suite, _, backend, input, language, condition, protocol = next(iter(cases)).identity
    return f"{suite} on {backend}: {input}, {language}, {condition}, {protocol}"
