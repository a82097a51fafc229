"""The baseline file: how often each sample passed when it was last recorded."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_voicebench.core.errors import InputError, RunError
from pytest_voicebench.core.files import cache_dir, digest, write_atomically
from pytest_voicebench.results.record import Identity, Result
from pytest_voicebench.results.statistics import Count, mean_change
from pytest_voicebench.results.tally import Tally, counted, row_names, scored, split, tally
from pytest_voicebench.suites.text_files import read_text

FORMAT = 1
DEFAULT_FILE = "voicebench-baseline.json"
# With fewer, passing every trial says too little for any number of misses to prove a break.
STEADY_TRIALS = 3

_OUR_KEYS = (*Identity._fields, "passes", "trials", "cause", "digest", "first", "note")
_CONFLICT = re.compile(r"^(<{7}|={7}|>{7})", re.MULTILINE)
_STRING_OR_LAST_COMMA = re.compile(r'("(?:\\.|[^"\\])*")|,(?=\s*[\]}])')
_LOCK_SECONDS = 60


@dataclass(frozen=True, slots=True, kw_only=True)
class Recorded:
    """One sample's line. ``first`` is its first count; ``others`` are keys that a user added."""

    count: Count
    first: Count
    cause: str | None = None
    digest: str = ""
    note: str = ""
    others: Mapping[str, Any] = field(default_factory=dict)

    @property
    def steady(self) -> bool:
        return self.count.passes == self.count.trials >= STEADY_TRIALS


@dataclass(frozen=True, slots=True)
class Baseline:
    """What each sample is expected to do."""

    entries: Mapping[Identity, Recorded] = field(default_factory=dict)

    def covers(self, identity: Identity) -> bool:
        return identity in self.entries

    def entry_for(self, sample: Tally) -> Recorded | None:
        """Return the sample's entry, unless the sample is new or was edited since."""
        entry = self.entries.get(sample.identity)
        return entry if entry and entry.digest in ("", sample.first.digest) else None

    def updated(self, samples: Iterable[Tally]) -> "Baseline":
        """Record the samples that had no error, and keep every other entry and every note."""
        entries = dict(self.entries)
        for sample in scored(samples):
            old, same = entries.get(sample.identity), self.entry_for(sample)
            entries[sample.identity] = Recorded(
                count=sample.count,
                first=same.first if same else sample.count,
                cause=sample.cause if sample.count.rate < 1 else None,
                digest=sample.first.digest,
                note=old.note if old else "",
                others=old.others if old else {},
            )
        return Baseline(entries)


def read_baseline(path: Path) -> Baseline:
    """Read a baseline, or raise ``InputError`` with the line of each mistake."""
    if not path.exists():
        raise InputError(f"{path}: no such baseline. Write it with --voicebench-update-baseline.")
    text = _STRING_OR_LAST_COMMA.sub(lambda found: found[1] or " ", read_text(path))
    entries: dict[Identity, Recorded] = {}
    problems = {}
    for index, line in enumerate(_sample_lines(path, text)):
        try:
            identity, entry = _parse(line)
            if identity in entries:
                raise ValueError(f"'{identity.id}' is listed twice. Keep one of the lines")
            entries[identity] = entry
        except ValueError as error:
            problems[index] = error
    if problems:
        numbers = list(_line_numbers(text))
        places = {index: f":{numbers[index]}" if index < len(numbers) else "" for index in problems}
        raise InputError(*(f"{path}{places[n]}: {error}." for n, error in problems.items()))
    return Baseline(entries)


def baseline_to_update(path: Path) -> Baseline | None:
    """Read a baseline that is about to be written, and so may be absent or blank."""
    return read_baseline(path) if path.exists() and read_text(path).strip() else None


def update_baseline(path: Path, results: Iterable[Result]) -> list[str]:
    """Record these results in the file, and return the lines to print."""
    from filelock import FileLock

    samples = tally(results)
    if not scored(samples):
        return [f"Baseline {path} was left alone: no sample was scored."]
    real = path.resolve()
    lock = cache_dir("locks", f"baseline-{digest(str(real))}.lock")
    try:
        lock.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(lock, timeout=_LOCK_SECONDS):
            old = baseline_to_update(path) or Baseline()
            new = old.updated(samples)
            write_atomically(real, _render(new))
    except OSError as error:
        raise RunError(f"Could not update {path}: {error}", cause="write_failed") from error
    return [f"Baseline {path}: {counted(len(scored(samples)), 'sample')} recorded."] + [
        f"  {line}" for line in _describe(old, new, samples)
    ]


def _describe(old: Baseline, new: Baseline, samples: Sequence[Tally]) -> Iterator[str]:
    recorded = scored(samples)
    names = row_names(each.row for each in recorded)
    for row, members in split(recorded, lambda each: each.row).items():
        rate = 100 * sum(each.count.rate for each in members) / len(members)
        parts = [f"{names[row]}: {rate:.1f}% pass"]
        kept = [(entry, each.count) for each in members if (entry := old.entry_for(each))]
        if kept:
            last = mean_change([(entry.count, now) for entry, now in kept])
            first = mean_change([(entry.first, now) for entry, now in kept])
            parts += [f"{last:+.1f} points since the last update"]
            parts += [f"{first:+.1f} since the first baseline"]
        if len(kept) < len(members):
            parts += [f"{len(members) - len(kept):,} new or edited"]
        yield ", ".join(parts) + "."
    if errors := len(samples) - len(recorded):
        yield f"Left as they were: {counted(errors, 'sample')} with an error."
    if others := len(new.entries.keys() - {each.identity for each in samples}):
        yield f"Left as they were: {counted(others, 'sample')} not in this run."
    if any(each.count.trials < STEADY_TRIALS for each in recorded):
        yield (
            f"With under {STEADY_TRIALS} trials the gate cannot see a single broken sample: "
            "record with --voicebench-trials=5."
        )


def _render(baseline: Baseline) -> str:
    lines = []
    for identity, entry in sorted(baseline.entries.items()):
        ours = (*identity, *entry.count, entry.cause, entry.digest, entry.first, entry.note)
        line = {**dict(zip(_OUR_KEYS, ours, strict=True)), **entry.others}
        lines.append(json.dumps(line, ensure_ascii=False))
    return f'{{"format": {FORMAT}, "samples": [\n' + ",\n".join(lines) + "\n]}\n"


def _sample_lines(path: Path, text: str) -> list[Any]:
    if conflict := _CONFLICT.search(text):
        line = text.count("\n", 0, conflict.start()) + 1
        raise InputError(f"{path}:{line}: a merge conflict. Keep one line for each sample.")
    if not text.strip():
        raise InputError(f"{path} is empty. Write it with --voicebench-update-baseline.")
    try:
        content = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not valid JSON: {error.msg}.") from None
    version = content.get("format") if isinstance(content, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise InputError(f"{path} has format {version}; upgrade pytest-voicebench to read it.")
    if version != FORMAT or not isinstance(content.get("samples"), list):
        raise InputError(
            f"{path} is not a baseline: it needs the keys 'format' ({FORMAT}) and 'samples'."
        )
    return list(content["samples"])


def _parse(line: Any) -> tuple[Identity, Recorded]:
    if not isinstance(line, dict):
        raise ValueError("each sample must be an object in braces")
    for key in (*Identity._fields, "passes", "trials"):
        if not isinstance(line.get(key), str | int | float):
            raise ValueError(f"the sample needs a value for '{key}'")
    count = _count([line["passes"], line["trials"]], "'passes' and 'trials'")
    entry = Recorded(
        count=count,
        first=_count(line["first"], "'first'") if "first" in line else count,
        cause=str(line["cause"]) if line.get("cause") else None,
        digest=str(line.get("digest") or ""),
        note=str(line.get("note") or ""),
        others={key: value for key, value in line.items() if key not in _OUR_KEYS},
    )
    return Identity(*(str(line[key]) for key in Identity._fields)), entry


def _count(value: Any, name: str) -> Count:
    match value:
        case [int(passes), int(trials)] if 0 <= passes <= trials and trials > 0:
            return Count(int(passes), int(trials))
    raise ValueError(f"{name} must be two whole numbers, as in 3 passes of 5 trials")


def _line_numbers(text: str) -> Iterator[int]:
    """Yield the line on which each sample starts, however the file was laid out."""
    decoder, gap = json.JSONDecoder(), re.compile(r"[\s,]*")
    opening = re.search(r'"samples"\s*:\s*\[', text)
    position = opening.end() if opening else len(text)
    while (skipped := gap.match(text, position)) and text[skipped.end() :][:1] not in ("]", ""):
        yield text.count("\n", 0, skipped.end()) + 1
        position = decoder.raw_decode(text, skipped.end())[1]
