"""Read a table of flat cases, from CSV, TSV or xlsx, as a list of samples."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice, pairwise, zip_longest
from pathlib import Path
from typing import Any

from pytest_voicebench.core.errors import InputError
from pytest_voicebench.core.matchers import Trail
from pytest_voicebench.suites.cells import read_cell
from pytest_voicebench.suites.document import MAX_SAMPLES, TOO_MANY, Document
from pytest_voicebench.suites.schema import SampleSpec
from pytest_voicebench.suites.text_files import FENCE, MAX_BYTES, REMOVE_FENCE, read_text
from pytest_voicebench.suites.validation import suggest_key
from pytest_voicebench.suites.workbooks import Row, sheets

_COLUMNS = list(SampleSpec.model_fields)
# Any other unknown column may be a check that its author believes is being made.
_FOR_PEOPLE = re.compile(
    "|#.*|(note|comment|remark|memo)s?|description|title|owner|author|status|priority|ticket|"
    "備考|メモ|説明|担当者?"
)
_HEADER_WITHIN = 50
_CALLER_COLUMNS = {"say", "audio", "turns", "listen", "pieces", "sound"}
# The row under a Markdown table's header.
_RULE = re.compile(":?-+:?")
_INVISIBLE = re.compile("[\u200b\u200e\u200f\u2060\ufeff]")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|NAME\?|REF!|VALUE!|DIV/0!|NUM!|NULL!|ERROR!)")


def read_delimited(path: Path) -> Document:
    """Read CSV or TSV with the delimiter that makes the most of the header."""
    text = read_text(path)

    def known_columns(delimiter: str) -> int:
        lines = islice(io.StringIO(text), _HEADER_WITHIN)
        return max((_known(line.replace('"', "").split(delimiter)) for line in lines), default=0)

    return _document(path, [_rows(path, text, max(",\t;|", key=known_columns))])


def read_workbook(path: Path) -> Document:
    """Read every visible sheet that has a header."""
    return _document(path, sheets(path))


def _rows(path: Path, text: str, delimiter: str) -> list[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    read = partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
    # Only a strict reader notices an open quote, but it also objects to a space after a closed one.
    checker = read(io.StringIO(re.sub('" +(?!")', '"', text)), strict=True)
    rows, line = [], 1
    try:
        for _, cells in zip(checker, read(io.StringIO(text)), strict=False):
            rows.append((f"{path}:{line}", cells))
            line = checker.line_num + 1
    except csv.Error:
        raise InputError(
            f"{path}:{line}: a quote in this row is not closed where its cell ends. "
            'Put the whole cell in quotes, and double ("") each quote inside it.'
        ) from None
    return rows


def _column(title: str) -> str:
    title = unicodedata.normalize("NFKC", _INVISIBLE.sub("", title)).strip().lower()
    return re.sub(r"[\s-]+", "_", title)


def _known(cells: Iterable[str]) -> int:
    return len({_column(cell) for cell in cells}.intersection(_COLUMNS))


def _document(path: Path, all_sheets: Iterable[list[Row]]) -> Document:
    samples: list[dict[str, Any]] = []
    places = []
    problems: list[str] = []
    damaged: set[Trail] = set()
    tables = list(chain.from_iterable(map(_tables, all_sheets)))
    if not tables:
        raise InputError(
            f"{path}: no header was found. The first row names the columns: "
            "id, say (or audio), and any of calls, answer, judge and group."
        )
    if sum(any(cells) for table in tables for _, cells in table[1:]) > MAX_SAMPLES:
        raise InputError(f"{path}: {TOO_MANY}")
    for (header_place, header), *rows in tables:
        titles = [_column(title) for title in header]
        misnamed = [f"{header_place}: {each}" for each in _header_mistakes(titles)]
        problems += misnamed
        for place, sample, mistakes in _samples(titles, rows):
            problems += [f"{place}: {each}" for each in mistakes]
            if misnamed or mistakes:
                damaged.add((len(samples),))
            samples.append(sample)
            places.append(place)

    def place_of(trail: Trail) -> str:
        return places[trail[0]] if trail and isinstance(trail[0], int) else str(path)

    return Document(samples, place_of, tuple(problems), frozenset(damaged))


def _tables(rows: list[Row]) -> list[list[Row]]:
    """Cut a sheet at each header, since tables get pasted under one another."""
    scores = [_known(cells) for _, cells in rows[:_HEADER_WITHIN]]
    if max(scores, default=0) < 2:
        return []
    fullest = scores.index(max(scores))
    titles = [_column(title) for title in rows[fullest][1]]
    id_at = titles.index("id") if "id" in titles else 0
    starts = [at for at, (_, cells) in enumerate(rows) if at == fullest or _is_header(cells, id_at)]
    # With nothing under it, a row above the fullest header is a title or a legend.
    return [
        rows[start:end]
        for start, end in pairwise([*starts, len(rows)])
        if start >= fullest or any(any(cells) for _, cells in rows[start + 1 : end])
    ]


def _is_header(cells: list[str], id_at: int) -> bool:
    """A sample's answer or language may well be "id", but it also has an id and words."""
    own_id = _column("".join(cells[id_at : id_at + 1]))
    if own_id not in ("", *_COLUMNS):
        return False
    titles = set(map(_column, cells))
    if "id" not in titles or not titles & _CALLER_COLUMNS:
        return False
    return own_id in ("", "id") or all(
        title in _COLUMNS or _FOR_PEOPLE.fullmatch(title) or suggest_key(title, _COLUMNS)
        for title in titles
    )


def _samples(titles: list[str], rows: list[Row]) -> Iterator[tuple[str, dict[str, Any], list[str]]]:
    """Yield each row's place, its sample and its mistakes."""
    # A column with no title before the first titled one is a margin or a row number.
    first_titled = next(at for at, title in enumerate(titles) if title)
    for place, cells in rows:
        cells = [_INVISIBLE.sub("", cell).strip() for cell in cells]
        filled = [cell for cell in cells if cell]
        if len(filled) == 1 and FENCE.match(cells[0]):
            raise InputError(f"{place}: {REMOVE_FENCE}")
        is_remark = len(filled) == 1 and filled[0].startswith("#")
        if is_remark or all(map(_RULE.fullmatch, filled)):
            continue
        sample, mistakes = {}, []
        for title, cell in zip_longest(titles[first_titled:], cells[first_titled:], fillvalue=""):
            if cell and not title:
                mistakes.append(
                    f"'{cell[:40]}' is under no column. Quote a cell that holds the "
                    "delimiter, or title the column 'notes'."
                )
            elif cell and title in _COLUMNS and not _FOR_PEOPLE.fullmatch(title):
                try:
                    sample[title] = _cell_value(title, cell)
                except ValueError as error:
                    mistakes.append(f"in the column '{title}', {error}")
        if sample or mistakes:
            # With an id, even an empty one, a first row is never taken for the suite's own keys.
            yield place, {"id": None, **sample}, mistakes


def _cell_value(column: str, cell: str) -> Any:
    if _SPREADSHEET_ERROR.fullmatch(cell):
        raise ValueError(f"a formula has no value ({cell}). Type the text, or save the file again.")
    as_text_formula = re.fullmatch(r'="([^"]*)"', cell)
    return read_cell(column, as_text_formula[1] if as_text_formula else cell)


def _header_mistakes(titles: list[str]) -> Iterator[str]:
    for at, title in enumerate(titles):
        if _FOR_PEOPLE.fullmatch(title):
            continue
        if title not in _COLUMNS:
            hint = suggest_key(title, _COLUMNS) or " Start its title with # to have it ignored."
            yield f"unknown column '{title}'.{hint}"
        elif title in titles[:at]:
            yield f"the column '{title}' is there twice. Keep one."
