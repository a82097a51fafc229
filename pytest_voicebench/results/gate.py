"""Decide whether a run may deploy: red when the agent got worse, and rarely otherwise."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from pytest_voicebench.results import scores
from pytest_voicebench.results.baseline import STEADY_TRIALS, Baseline, Recorded
from pytest_voicebench.results.record import Identity, Result
from pytest_voicebench.results.standing import (
    MUST_PASS_MISSES,
    Change,
    Rule,
    Standing,
    recorded_as,
    straight_misses,
)
from pytest_voicebench.results.statistics import (
    Pair,
    chance_of_drop,
    mean_change,
    percentile,
    visible_drop,
)
from pytest_voicebench.results.tally import (
    Tally,
    counted,
    row_names,
    scored,
    some_of,
    split,
    tally,
)

_PAIRED_FALSE_ALARMS = 0.01
# Once this many samples are shown to be broken the run is red, and more proof only costs money.
_ENOUGH_BROKEN = 10
_BROKEN_RULES: Mapping[Rule, str] = {
    "must_pass": "{} marked must_pass missed",
    "steady": "{} that always passed in the baseline now failed every time",
    "unrecorded": "{} new or edited since the baseline failed (fix, or update the baseline)",
    "any_miss": "{} failed",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class GateRules:
    """The user's limits. Rates and drops are in points, from 0 to 100."""

    min_pass_rate: float | None = None
    min_drop: float = 3.0
    max_errors: int = 0
    max_p95_latency_ms: float | None = None


@dataclass(frozen=True, slots=True)
class GateVerdict:
    """``reasons`` say why a run is red; ``notes`` say what it could not have seen."""

    passed: bool
    reasons: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    active: bool = False
    standings: Mapping[Identity, Standing] = field(default_factory=dict, repr=False)

    def with_changed_snapshots(self, changed: Collection[Identity]) -> "GateVerdict":
        """Fail these samples, whatever the baseline excuses."""
        if not changed:
            return self
        names = some_of([each.id for each in changed])
        reason = f"{counted(len(changed), 'snapshot')} did not match: {names}."
        failed = {
            identity: replace(standing, status="fail", reason="its snapshot did not match")
            for identity, standing in self.standings.items()
            if identity in changed and standing.status in ("pass", "xfail")
        }
        reasons, standings = (*self.reasons, reason), {**self.standings, **failed}
        return replace(self, passed=False, reasons=reasons, standings=standings)


class Gate:
    """Judges samples and runs. ``sample_count`` is the whole run's, also in a shard.

    While ``updating`` a baseline no miss is red, but errors and an unfinished run still are.
    """

    def __init__(
        self,
        rules: GateRules,
        baseline: Baseline | None,
        sample_count: int,
        *,
        updating: bool = False,
    ) -> None:
        self._rules = GateRules(max_errors=rules.max_errors) if updating else rules
        self._baseline = None if updating else baseline
        self._sample_count = sample_count
        self._updating = updating
        # A latency limit alone says nothing of answers, so it excuses no wrong one.
        self._tolerant = self._baseline is not None or self._rules.min_pass_rate is not None
        self._broken: set[Identity] = set()

    @property
    def active(self) -> bool:
        """Whether a baseline or a threshold is in force."""
        return self._tolerant or self._rules.max_p95_latency_ms is not None

    def needs_rerun(self, results: Iterable[Result]) -> bool:
        """Say whether one more conversation must confirm this sample's misses.

        Ask once its scoring trials are in, and again after each re-run.
        """
        (sample,) = tally(results)
        held = (*sample.trials, *sample.reruns)
        if sample.first.xfail is not None or any(each.outcome != "fail" for each in held):
            return False
        rule, needed = self._rule_for(sample)
        if rule != "steady":
            return len(held) < needed
        if len(held) >= needed:
            self._broken.add(sample.identity)
        return len(held) < needed and len(self._broken) < _ENOUGH_BROKEN

    def standing(self, results: Iterable[Result]) -> Standing:
        """Judge one sample by all of its results."""
        (sample,) = tally(results)
        return self._standing(sample)

    def verdict(
        self, results: Iterable[Result], *, incomplete: str | None = None, skipped: int = 0
    ) -> GateVerdict:
        """Judge a whole run; ``incomplete`` is a sentence on why it stopped early."""
        results = list(results)
        samples = tally(results)
        standings = {each.identity: self._standing(each) for each in samples}
        names = _Names(samples)
        errored = [each for each in samples if standings[each.identity].status == "error"]
        comparisons = self._comparisons(samples, names)
        reasons = [incomplete] if incomplete else []
        notes = list(self._blind_spots(samples, comparisons))
        if skipped:
            notes.append(f"This run did not see the {counted(skipped, 'sample')} that it skipped.")
        reasons += _unscored(samples)
        if errored:
            text = f"{counted(len(errored), 'sample')} had an error"
            causes = sorted({standings[each.identity].shown.cause or "unknown" for each in errored})
            text += f" ({some_of(causes)})"
            allowed = self._rules.max_errors
            text += f", and max_errors allows {allowed}" if allowed else ""
            (reasons if len(errored) > allowed else notes).append(f"{text}: {names.of(errored)}.")
        explaining = {each.identity for each in results if each.outcome == "error"}
        if lost := len(explaining - {each.identity for each in errored}):
            notes.append(f"{counted(lost, 're-run')} made only for a diagnosis had an error.")
        for rule, wording in _BROKEN_RULES.items():
            if broke := [each for each in samples if standings[each.identity].rule == rule]:
                reasons.append(
                    f"{wording.format(counted(len(broke), 'sample'))}: {names.of(broke)}."
                )
        reasons += self._drops(comparisons, names)
        reasons += self._thresholds(samples, names)
        return GateVerdict(not reasons, tuple(reasons), tuple(notes), self.active, standings)

    def _entry(self, sample: Tally) -> Recorded | None:
        return self._baseline.entry_for(sample) if self._baseline else None

    def _rule_for(self, sample: Tally) -> tuple[Rule | None, int]:
        """Return the strictest rule over a sample, and the straight misses that break it."""
        if self._updating:
            return None, 0
        if not self._tolerant:
            return "any_miss", 1
        entry = self._entry(sample)
        if sample.first.must_pass == "every_trial":
            return "must_pass", 1
        if self._baseline and not entry:
            return "unrecorded", 1
        if sample.first.must_pass:
            return "must_pass", MUST_PASS_MISSES
        if entry and entry.steady:
            return "steady", straight_misses(self._sample_count, entry.count.trials)
        return None, 0

    def _standing(self, sample: Tally) -> Standing:
        entry, held = self._entry(sample), (*sample.trials, *sample.reruns)
        unrecorded: Change | None = None
        if self._baseline and not entry:
            unrecorded = "edited" if self._baseline.covers(sample.identity) else "new"
        if not sample.errored and sample.count.rate == 1:
            if entry and entry.count.passes == 0:
                return Standing("pass", f"fixed: {recorded_as(entry)}", "fixed", sample.first)
            if sample.first.xfail is not None:
                return Standing("pass", "fixed: it is marked xfail", "fixed", sample.first)
            return Standing("pass", "", unrecorded, sample.first)

        rule, needed = self._rule_for(sample) if sample.first.xfail is None else (None, 0)
        outcomes = [each.outcome for each in held]
        streak = max(
            (len(list(run)) for kind, run in groupby(outcomes) if kind == "fail"), default=0
        )
        proven = streak >= needed and (rule != "steady" or "pass" not in outcomes)
        if "error" in outcomes:
            error = held[outcomes.index("error")]
            reason = f"a re-run could not confirm its miss: {error.message}"
            # Tolerating the error must not excuse a rule that the other trials already broke.
            return Standing(
                "error",
                reason if error.rerun else error.message,
                None,
                error,
                rule if proven else None,
            )
        miss = held[outcomes.index("fail")]
        # A miss that was due a re-run and got none has not been cleared.
        if rule and (proven or "pass" not in outcomes):
            change = unrecorded or _change(entry, cleared=False)
            return Standing("fail", _why_red(rule, entry, streak, unrecorded), change, miss, rule)
        if miss.xfail is not None:
            return Standing("xfail", miss.xfail or "marked xfail", "known", miss)
        cleared = "pass" in outcomes
        reason = self._why_tolerated(sample, entry, outcomes.count("pass"))
        change = _change(entry, cleared) or ("unsteady" if cleared else None)
        return Standing("xfail", f"{miss.cause}; {reason}", change, miss)

    def _why_tolerated(self, sample: Tally, entry: Recorded | None, passes: int) -> str:
        if self._updating:
            return "recorded in the baseline"
        parts = []
        if entry and entry.count.passes == 0:
            parts.append("known failure")
        elif passes:
            parts.append(f"unsteady: passed {passes} of {len(sample.trials + sample.reruns)} now")
        elif entry:
            parts.append("unsteady" if entry.count.rate < 1 else "may be chance")
        parts.append(recorded_as(entry) if entry else "the minimum pass rate decides")
        return ", ".join(parts)

    def _comparisons(self, samples: Sequence[Tally], names: "_Names") -> list["_Comparison"]:
        """Pair the whole run with the baseline, then each backend and row, so that none hides."""
        pairs = {
            each.identity: (entry.count, each.count)
            for each in scored(samples)
            if (entry := self._entry(each))
        }
        paired = [each for each in samples if each.identity in pairs]
        parts = [("", paired)] if paired else []
        backends = split(paired, lambda each: each.identity.backend)
        parts += [(f" of {backend}", members) for backend, members in backends.items()]
        rows = split(paired, lambda each: each.row)
        parts += [(f" of {names.rows[row]}", members) for row, members in rows.items()]
        # Test each set of samples once. Parts are nested, so a first member and a size name one.
        distinct: dict[tuple[Identity, int], tuple[str, list[Tally]]] = {}
        for label, members in parts:
            distinct.setdefault((members[0].identity, len(members)), (label, members))
        return [
            _Comparison(
                label,
                members,
                [pairs[each.identity] for each in members],
                _PAIRED_FALSE_ALARMS / len(distinct),
            )
            for label, members in distinct.values()
        ]

    def _drops(self, comparisons: Sequence["_Comparison"], names: "_Names") -> Iterator[str]:
        for each in comparisons:
            drop = -mean_change(each.pairs)
            if (
                drop > 0
                and drop >= self._rules.min_drop
                and chance_of_drop(each.pairs) <= each.alpha
            ):
                before = 100 * sum(was.rate for was, _ in each.pairs) / len(each.pairs)
                changes = zip(each.samples, each.pairs, strict=True)
                losses = [(now.rate - was.rate, sample) for sample, (was, now) in changes]
                worst = [sample for loss, sample in sorted(losses, key=lambda x: x[0]) if loss < 0]
                yield (
                    f"The pass rate{each.label} fell {drop:.1f} points from the baseline, from "
                    f"{before:.1f} to {before - drop:.1f} over {counted(len(each.pairs), 'sample')}"
                    f", which is more than chance explains. Worse: {names.of(worst)}."
                )

    def _thresholds(self, samples: Sequence[Tally], names: "_Names") -> Iterator[str]:
        least, slowest = self._rules.min_pass_rate, self._rules.max_p95_latency_ms
        for row, members in split(scored(samples), lambda each: each.row).items():
            name = names.rows[row]
            if least is not None and (score := scores.score(members) or 0) < least:
                # Rounded down, so that 59.96 does not read as 60.0.
                shown = math.floor(round(score * 10, 6)) / 10
                yield f"The pass rate of {name} is {shown:.1f}%, under the minimum of {least:g}%."
            if slowest is None:
                continue
            if not (waits := scores.latencies(members)):
                yield f"max_p95_latency_ms is set, but no latency was measured in {name}."
            elif (p95 := percentile(waits, 95)) > slowest:
                yield (
                    f"The p95 latency of {name} is {math.ceil(p95):,} ms over "
                    f"{counted(len(waits), 'turn')}, above the limit of {slowest:g} ms."
                )

    def _blind_spots(
        self, samples: Sequence[Tally], comparisons: Sequence["_Comparison"]
    ) -> Iterator[str]:
        if self._tolerant and not self._baseline:
            yield "With no baseline, this run could not see a drop that stays above the minimum."
        if not comparisons:
            return
        whole = comparisons[0]
        visible = visible_drop(whole.pairs, whole.alpha, self._rules.min_drop)
        if self._rules.min_drop == math.inf:
            pass  # A shard leaves the total to the merge.
        elif visible is None:
            size = counted(len(whole.pairs), "sample")
            yield f"With {size}, this run could not tell any drop in the total from chance."
        else:
            size = counted(math.ceil(visible), "point")
            yield f"This run could have missed a drop in the total of under about {size}."
        unguarded = [
            was
            for sample, (was, _) in zip(whole.samples, whole.pairs, strict=True)
            if was.passes and not sample.first.must_pass
        ]
        thin = sum(was.trials < STEADY_TRIALS for was in unguarded)
        if unsteady := sum(was.rate < 1 and was.trials >= STEADY_TRIALS for was in unguarded):
            yield (
                f"{counted(unsteady, 'sample')} passed only sometimes in the baseline; a break in "
                "such a sample shows only in the total."
            )
        if thin:
            yield (
                f"This run could not see a single broken sample among the {thin:,} with under "
                f"{STEADY_TRIALS} baseline trials. Record with --voicebench-trials=5."
            )


@dataclass(frozen=True, slots=True)
class _Comparison:
    """Samples that are tested together, and their share of the false alarms allowed."""

    label: str
    samples: Sequence[Tally]
    pairs: Sequence[Pair]
    alpha: float


class _Names:
    """Names rows and samples as briefly as this run allows."""

    def __init__(self, samples: Sequence[Tally]) -> None:
        self.rows = row_names(each.row for each in samples)

    def of(self, samples: Sequence[Tally]) -> str:
        if len(self.rows) == 1:
            return some_of([each.identity.id for each in samples])
        return some_of([f"{each.identity.id} ({self.rows[each.row]})" for each in samples])


def _unscored(samples: Sequence[Tally]) -> Iterator[str]:
    """An outage never passes, however many errors are allowed."""
    if not scored(samples):
        yield "No sample was scored."
        return
    for backend, members in split(samples, lambda each: each.identity.backend).items():
        if not scored(members):
            yield f"No sample was scored on {backend}."


def _change(entry: Recorded | None, cleared: bool) -> Change | None:
    if entry is None:
        return None
    if entry.count.passes == 0:
        return "known"
    return "regressed" if entry.count.rate == 1 and not cleared else "unsteady"


def _why_red(rule: Rule, entry: Recorded | None, streak: int, unrecorded: Change | None) -> str:
    missed = f"missed {streak} times running" if streak > 1 else "missed"
    if rule == "must_pass":
        return f"it is marked must_pass and {missed}"
    if rule == "unrecorded":
        return f"it is {unrecorded} since the baseline, so it must pass or be recorded"
    return f"it {missed}, but {recorded_as(entry)}" if entry else ""
