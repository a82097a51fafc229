"""Start the conversations of upcoming items early, and hand each item its own."""

from collections import Counter, deque
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, wait
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

import pytest

from pytest_voicebench.core.errors import InputError, RunError
from pytest_voicebench.plugin.items import HEADLINE, STATUS, backend_parameter, choice_of, may_skip
from pytest_voicebench.plugin.loading import lasting
from pytest_voicebench.plugin.options import given_settings
from pytest_voicebench.plugin.progress import Progress
from pytest_voicebench.results.baseline import Baseline
from pytest_voicebench.results.gate import Gate, GateRules
from pytest_voicebench.results.record import Identity, Result
from pytest_voicebench.results.standing import Standing
from pytest_voicebench.results.tally import split
from pytest_voicebench.run import preflight
from pytest_voicebench.run.budget import Halted, billed_as
from pytest_voicebench.run.conversation import Conversation
from pytest_voicebench.run.plan import Plan, find_baseline, gate_for, gate_rules, make_plan
from pytest_voicebench.run.scheduler import Halt, Scheduler
from pytest_voicebench.run.targets import Case, case_of
from pytest_voicebench.run.trial import Played
from pytest_voicebench.wire.spec import public_url

if TYPE_CHECKING:
    from pytest_voicebench.plugin.bench import Bench

# These settings choose samples or files, so they stay out of the command that re-runs one sample.
_NOT_REPEATED = ("suite", "limit", "per_group", "out", "html", "budget", "max_time")


class Keeper(Protocol):
    """Where results go: the run's folder, or from an xdist worker to the controller."""

    def begin(self, plan: Plan) -> list[Result]:
        """Return the results to resume from. Called for each agent that a fixture names."""

    def keep(self, played: Played) -> None:
        """Called from another thread, as each conversation ends."""

    def flush(self) -> None:
        """Called from the main thread while it waits."""

    def refuse(self, error: InputError) -> None:
        """Have the run end with exit status 4."""


@dataclass(slots=True)
class _Job:
    """The items that one piece of work serves, with their cases."""

    cases: dict[pytest.Item, Case] = field(default_factory=dict)
    future: Future[Any] | None = None
    unserved: int = 0


class Queue:
    def __init__(self, bench: "Bench") -> None:
        self.keeper: Keeper | None = None
        self.selected: Sequence[pytest.Item] = ()
        self.suite_arguments: dict[str, str] = {}
        # In an xdist worker, items of different lanes may run in different processes.
        self.lane: Callable[[pytest.Item], Hashable] = (
            (lambda item: item.nodeid) if hasattr(bench.config, "workerinput") else (lambda _: None)
        )
        self._bench = bench
        self._scheduler: Scheduler | None = None
        self._gate = Gate(GateRules(), None, 0)
        self._accepted: set[Hashable] = set()
        self._jobs: dict[pytest.Item, _Job] = {}
        self._waiting: dict[Hashable, deque[_Job]] = {}
        self._started: Counter[Hashable] = Counter()
        self._node_ids: dict[Identity, str] = {}
        self._progress = Progress(bench.say)
        self._has_told_halt = False

    @cached_property
    def baseline(self) -> Baseline | None:
        return find_baseline(self._bench.settings, updating=self._updating)

    @property
    def _updating(self) -> bool:
        return bool(self._bench.config.option.voicebench_update_baseline)

    def scored(self, item: pytest.Item, override: object) -> tuple[list[Result], Standing]:
        """Wait for the results of a suite's own item."""
        case, scored = self._await(item, override)
        return scored[case.identity], self._gate.standing(scored[case.identity])

    def conversation(self, item: pytest.Item, override: object) -> Conversation:
        """Wait for the conversation of a user's test that is marked ``voicebench``."""
        self._bench.entry(choice_of(item))
        conversation: Conversation = self._await(item, override)[1]
        return conversation

    def counts(self, session: pytest.Session) -> tuple[int, int]:
        """Return how many samples the whole run has, and how many of them this shard has."""
        return len(self.selected), sum(choice_of(item).scored for item in session.items)

    def _await(self, item: pytest.Item, override: object) -> tuple[Case, Any]:
        if item.config.getoption("setuponly", False):
            pytest.skip("--setup-only holds no conversation")
        batch = (backend_parameter(item), None if choice_of(item).scored else item.parent)
        if batch not in self._accepted:
            self._accept(item, override, batch)
        job = self._jobs.pop(item, None)
        if job is None:  # Another plugin is running the item again, so it gets a fresh one.
            job = _Job({item: self._case(item, override)}, unserved=1)
        lane = (batch, self.lane(item))
        self._start(job, lane)
        self._look_ahead(lane, item)
        future = job.future
        assert future is not None and self._scheduler is not None
        while not wait([future], timeout=0.1).done:
            if self.keeper is not None:
                self.keeper.flush()
            self._progress.show(self._scheduler)
        self._bench.background.wait_for_a_lull()
        self._progress.show(self._scheduler)
        job.unserved -= 1
        if not job.unserved:
            self._started[lane] -= 1
            job.future = None
        try:
            return job.cases[item], future.result()
        except Halted:
            self._halted(item)

    def _case(self, item: pytest.Item, override: object) -> Case:
        choice, bench = choice_of(item), self._bench
        assert choice.suite is not None and choice.entry is not None
        variant = bench.variant(choice, override, backend_parameter(item))
        return case_of(choice.suite, choice.entry, variant, bench.settings)

    def _accept(self, first: pytest.Item, override: object, batch: Hashable) -> None:
        """Check, prepare and line up every item that goes to the same agent as ``first``."""
        scored = choice_of(first).scored
        items = [item for item in first.session.items if _is_alike(item, first)]
        try:
            cases = {item: self._case(item, override) for item in items}
            # Skipped items are paid for only if they do run after all.
            expected = [item for item in items if not may_skip(item)]
            with lasting() if scored else nullcontext():
                demands = self._check([cases[item] for item in expected or [first]], scored)
            if scored:
                self._check_distinct(cases)
            self._begin(first, override)
        except InputError as error:
            if self.keeper is not None and scored:
                self.keeper.refuse(error)
            raise
        self._accepted.add(batch)
        assert self._scheduler is not None
        try:
            with self._bench.uncaptured(), lasting() if scored else nullcontext():
                self._bench.wait(preflight.prepare(self._bench.services, demands))
        except RunError as error:
            self._scheduler.halt = Halt(str(error), is_fault=True)

        def work(item: pytest.Item) -> Hashable:
            identity = cases[item].identity
            shared = (*identity[:3], None) if scored else identity
            return self.lane(item), shared, may_skip(item) and item.nodeid

        for members in split(items, work).values():
            job = _Job({item: cases[item] for item in members}, unserved=len(members))
            self._jobs |= dict.fromkeys(members, job)
            if not may_skip(members[0]):
                self._waiting.setdefault((batch, self.lane(members[0])), deque()).append(job)
        if scored:
            self._node_ids |= {case.identity: item.nodeid for item, case in cases.items()}
            self._progress.expect(len(expected) * self._bench.settings.trials)

    def _check(self, cases: Sequence[Case], scored: bool) -> preflight.Demands:
        check = preflight.Preflight(self._bench.services)
        for same in split(cases, lambda case: case.identity[:2]).values():
            entry = same[0].entry
            check.add(entry.preview or entry.load, [case.variant for case in same], judged=scored)
        return check.finish()

    def _check_distinct(self, cases: dict[pytest.Item, Case]) -> None:
        for item, case in cases.items():
            if (other := self._node_ids.get(case.identity)) is not None:
                raise InputError(
                    f"{other} and {item.nodeid} both go to the backend '{case.identity.backend}', "
                    "so their results would mix. Give each a table of its own."
                )

    def _begin(self, first: pytest.Item, override: object) -> None:
        bench, earlier = self._bench, []
        if self.keeper is not None and choice_of(first).scored:
            parameters = {backend_parameter(item) for item in self.selected}
            sample_count, planned = self.counts(first.session)
            plan = make_plan(
                bench.services,
                [self._case(item, override) for item in self.selected if _is_alike(item, first)],
                self.baseline,
                sample_count=sample_count,
                planned=planned,
                updating=self._updating,
                parameters=parameters if len(parameters) > 1 else (),
            )
            earlier = self.keeper.begin(plan)
            if not self._node_ids:
                rules = gate_rules(bench.settings)
                self._gate = gate_for(rules, plan, self.baseline, updating=self._updating)
                self._scheduler = None
        if self._scheduler is None:
            self._scheduler = Scheduler(bench.services, self._gate, self._keep, earlier)

    def _start(self, job: _Job, lane: Hashable) -> None:
        if job.future is None and job.unserved:
            assert self._scheduler is not None
            cases, scheduler = list(job.cases.values()), self._scheduler
            is_scored = choice_of(next(iter(job.cases))).scored
            suite, _, backend = cases[0].identity[:3]
            work = scheduler.score(cases) if is_scored else scheduler.converse(cases[0])
            job.future = self._bench.background.submit(billed_as((suite, backend), work))
            self._started[lane] += 1

    def _look_ahead(self, lane: Hashable, item: pytest.Item) -> None:
        concurrency = self._bench.settings.concurrency
        waiting = self._waiting.get(lane, ())
        if item.config.getoption("maxfail"):
            most = concurrency  # The run may stop at any item, and the rest would be wasted.
        elif not choice_of(item).scored:
            most = 4 * concurrency  # Each holds a whole transcript until its test runs.
        else:
            most = len(waiting) + self._started[lane]
        while waiting and self._started[lane] < most:
            self._start(waiting.popleft(), lane)

    def _keep(self, played: Played) -> None:
        assert self.keeper is not None
        identity = played.result.identity
        command = ["pytest", f"--voicebench={self.suite_arguments[identity.suite]}", *self._options]
        sample = f"{identity.suite}::test_sample[{identity.id}]"
        command.append(self._node_ids.get(identity, sample))
        self.keeper.keep(replace(played, result=replace(played.result, command=command)))

    @cached_property
    def _options(self) -> list[str]:
        return [
            f"--voicebench-{key.replace('_', '-')}={public_url(each) if '://' in each else each}"
            for key, value in given_settings(self._bench.config.option).items()
            if key not in _NOT_REPEATED
            for each in (value if isinstance(value, list) else [value])
        ]

    def _halted(self, item: pytest.Item) -> NoReturn:
        """The first item that was left undone carries the one message."""
        assert self._scheduler is not None and self._scheduler.halt is not None
        halt = self._scheduler.halt
        item.stash[STATUS] = "halted"
        if self._has_told_halt:
            pytest.skip("not run: the run stopped early")
        self._has_told_halt = True
        item.stash[HEADLINE] = f"The run stopped: {halt.message}"
        if halt.is_fault:
            item.session.shouldfail = "voicebench: this fault would hit every sample"
        raise Halted(item.stash[HEADLINE]) from None

    @property
    def halt(self) -> Halt | None:
        return self._scheduler.halt if self._scheduler else None


def _is_alike(item: pytest.Item, first: pytest.Item) -> bool:
    """Tell whether ``item`` is sure to get the same agent as ``first``, and in the same way."""
    choice = choice_of(item)
    if choice.entry is None or choice.scored != choice_of(first).scored:
        return False
    if backend_parameter(item) != backend_parameter(first):
        return False
    # A user's module or class may have a voicebench_backend of its own.
    return choice.scored or (
        item.parent is first.parent
        and "_voicebench_conversation" in getattr(item, "fixturenames", ())
    )
