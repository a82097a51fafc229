"""A run's summary for the terminal: a table per suite, then the gate."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator

from pytest_voicebench.report.listing import NO_GROUP
from pytest_voicebench.report.plain import one_line
from pytest_voicebench.report.tables import text_table
from pytest_voicebench.results.record import Json
from pytest_voicebench.results.tally import counted, some_of, split

_MOST_GROUPS = 20
_MOST_DIAGNOSES = 5


def summary_lines(summary: Json, width: int) -> list[str]:
    method = summary["settings"].get("method") or {}
    lines: list[str] = []
    for suite in summary["suites"]:
        lines += [one_line(row_title(suite)), *text_table(score_rows(suite))]
        lines += [*_wrapped(suite_facts(suite, method), width), ""]
    return [*lines, *_wrapped([*run_facts(summary), *_gate_lines(summary["gate"])], width)]


def row_title(suite: Json) -> str:
    """Name a summary row, leaving out what is as usual."""
    usual = ("en", "clean", "official")
    manner = [suite[key] for key in ("input", "language", "condition", "protocol")]
    details = ", ".join(each for each in manner if each not in usual)
    return f"{suite['suite']} on {suite['backend']} ({details})"


def score_rows(suite: Json) -> list[list[str]]:
    """A row per group and voice, then the whole. A column with nothing to show is left out."""
    groups = suite["groups"] if [each["group"] for each in suite["groups"]] != [""] else []
    if len(groups) > _MOST_GROUPS:
        groups = sorted(groups, key=lambda each: each["score"] or 0)[:_MOST_GROUPS]
    named = [(each["group"] or NO_GROUP, each) for each in groups]
    named += [(f"voice {each['voice']}", each) for each in suite["voices"] if suite["voices"][1:]]
    rows = [{"": name, **_cells(figures)} for name, figures in (*named, ("all", suite))]
    columns = [key for key in rows[0] if key == "score" or any(row[key] != "-" for row in rows)]
    return [columns, *([row[key] for key in columns] for row in rows)]


def _cells(figures: Json) -> dict[str, str]:
    metrics, interval, baseline = figures["metrics"], figures["interval"], figures["baseline"]
    tokens = metrics["input_tokens"] + metrics["output_tokens"]
    latency = metrics["latency_ms"]
    return {
        **{key: str(figures[key]) for key in ("passed", "failed", "errors")},
        "score": _percent(figures["score"]),
        "95% interval": f"{interval[0]:.0f}-{interval[1]:.0f}" if interval else "-",
        "baseline": _percent(baseline and baseline["score"]),
        "call accuracy": _percent(metrics["call_accuracy"]),
        "latency": f"{latency['p50']:,.0f} ms" if latency else "-",
        "tokens": f"{tokens:,}" if tokens else "-",
    }


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}%"


def suite_facts(suite: Json, method: Json) -> Iterator[str]:
    """Yield the sentences that go with a suite's table."""
    metrics = suite["metrics"]
    if len(suite["groups"]) > _MOST_GROUPS:
        yield f"These are the lowest {_MOST_GROUPS} of {len(suite['groups']):,} groups."
    if suite["benchmark"] == "multichallenge":
        yield "The score is the mean of the axes."
    if metrics["guess_floor"] is not None:
        yield f"Guess floor: {metrics['guess_floor']:.1f}%."
    for title, key in (("Causes", "causes"), ("Errors", "error_causes")):
        if suite[key]:
            yield f"{title}: {', '.join(f'{cause} {n}' for cause, n in suite[key].items())}."
    if metrics["serial_share"]:
        share = metrics["serial_share"]
        yield f"Serial calls: {share:.0f}% of samples with parallel calls made them one at a time."
    judged = {name: metrics[name] for name in ("completeness", "correctness")}
    if parts := [f"{name} {value:.2f}" for name, value in judged.items() if value is not None]:
        yield f"Final replies, from 0 to 2: {', '.join(parts)}."
    spreads = {**metrics["measures"], "latency_ms": metrics["latency_ms"]}
    for name in ("latency_ms", "tool_latency_ms", "stop_ms"):
        if spread := spreads.get(name):
            title = name.removesuffix("_ms").replace("_", " ").capitalize()
            yield (
                f"{title}: p50 {spread['p50']:,.0f} ms, p95 {spread['p95']:,.0f} ms "
                f"(n={spread['count']:,})."
            )
    if metrics["replayed"]:
        yield f"Replayed from recordings: {metrics['replayed']:,} of {metrics['conversations']:,}."
    yield f"Method: {method_text(suite, method)}."


def method_text(suite: Json, method: Json) -> str:
    """State how a score was made: data, protocol, matcher, judge, voice and model."""
    benchmark, match = suite["benchmark"], method.get("match")
    if benchmark == "complexfuncbench" and match:
        match += " (approximates the official scorer)"
    facts = {
        "data": method.get("suites", {}).get(suite["suite"]),
        "model": ", ".join(suite["models"]) or method.get("backends", {}).get(suite["backend"]),
        "protocol": benchmark == "complexfuncbench" and suite["protocol"],
        "match": benchmark in (None, "complexfuncbench") and match,
        "history": benchmark == "multichallenge" and method.get("history"),
        "judge": method.get("judge") or "none",
        "speech": suite["voices"] and method.get("tts"),
        "voice": ", ".join(each["voice"] for each in suite["voices"]),
    }
    return "; ".join(f"{name} {value}" for name, value in facts.items() if value)


def run_facts(summary: Json) -> Iterator[str]:
    """Yield what changed, the diagnoses and the cost."""
    changes = split(summary["changes"], lambda each: each["change"])
    for change in ("regressed", "fixed"):
        if names := list(dict.fromkeys(each["id"] for each in changes.get(change, ()))):
            yield f"{change.capitalize()}: {some_of(names)}."
    if diagnoses := summary["diagnoses"]:
        counts = Counter(each["diagnosis"] for each in diagnoses).most_common()
        yield f"Voice against text: {', '.join(f'{name} {n}' for name, n in counts)}."
        telling = [each for each in diagnoses if each["diagnosis"] in ("misheard", "bad_speech")]
        for each in telling[:_MOST_DIAGNOSES]:
            yield f"- {each['id']} {each['diagnosis']}: {each['evidence']}"
    if summary["reruns"]:
        yield f"Re-runs, which count in no score: {counted(summary['reruns'], 'conversation')}."
    if summary["cost_usd"]:
        yield f"Cost: ${summary['cost_usd']:,.4f}."


def _gate_lines(gate: Json) -> Iterator[str]:
    if gate["active"]:
        yield f"Gate: {'green' if gate['passed'] else 'RED'}."
    elif not gate["passed"]:
        yield "The run is red."
    yield from (f"- {reason}" for reason in gate["reasons"])
    yield from (f"Note: {note}" for note in gate["notes"])


def _wrapped(sentences: Iterable[str], width: int) -> list[str]:
    wrapper = textwrap.TextWrapper(
        max(width, 60), subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    return [line for sentence in sentences for line in wrapper.wrap(one_line(sentence))]
