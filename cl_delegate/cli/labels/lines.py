"""Label files that have a class on each line: plain lists, numbered lists and tables."""

import collections
import csv
import re
from collections.abc import Iterator, Sequence

from cl_delegate.cli.labels.matching import PLACEHOLDERS, Names, Reading
from cl_delegate.errors import InputError

# The lines that are not blank, by their position in the file.
Lines = dict[int, str]

_DELIMITERS = ",;\t|"
_NUMBER_FIRST = re.compile(
    r'(?P<quote>"?)(?P<index>\d{1,9})(?:\.0(?=[,;\t]))?(?P=quote)'
    r"(?P<separator>\s*[:,;|]\s*|[.)]?\s+(?:[-=]\s+)?|$)(?P<name>.*)"
)
_NUMBER_LAST = re.compile(r'(?P<name>.+?)(?:[,;\t]|: ) ?"?(?P<index>\d{1,9})"?[,;]*')
_WHOLE_NUMBER = re.compile(r"\d{1,9}(?:\.0)?")
_MAX_TITLE_LINES = 3
# Column headings, without spaces and underscores. The best source of names comes first.
_NAME_HEADINGS = ["displayname", "classname", "labelname", "categoryname", "commonname", "name"]
_NAME_HEADINGS += ["names", "label", "labels", "class", "classes", "category", "categories"]
_INDEX_HEADINGS = ["index", "idx", "id", "classindex", "classid", "labelid", "categoryid", ""]
_INDEX_HEADINGS += ["no", "number", "label", "class", "category"]


def readings_of(text_lines: Sequence[str]) -> list[Reading]:
    """Return the ways to read the lines, the likeliest first."""
    lines = {number: line.strip() for number, line in enumerate(text_lines) if line.strip()}
    if not lines:
        return []
    comments = [number for number, line in lines.items() if line.startswith("#")]
    rest = _without(lines, comments)
    if not comments or not rest:
        return list(_readings(lines))
    as_name = _plain(lines, f"line {comments[0] + 1}, {lines[comments[0]]!r}, counts as a name")
    if "#" in lines.values() and all(len(lines[number]) == 1 for number in comments):
        return [_plain(lines), *_readings(rest)]  # An alphabet has this character.
    return [*_readings(rest), as_name]


def _readings(lines: Lines) -> Iterator[Reading]:
    first, *others = lines
    if others and (table := _table(lines)):
        yield table
        if not table.numbered:
            yield _plain(lines, f"the first line, {lines[first]!r}, counts as a name")
    elif numbered := _numbered(lines) or _numbered_at_the_end(lines):
        yield numbered
        yield _plain(
            lines, "the numbers do not fit as class indices, so they are part of the names"
        )
    else:
        # What precedes index 0 is a title. What precedes index 1 may be the name of class 0.
        titled = list(_below_a_title(lines))
        yield from (reading for reading in titled if 0 in reading.names)
        yield _plain(lines, _why_not_numbered(lines))
        yield from titled
        if not others:
            yield Reading(dict(enumerate(_cells(lines[first], _delimiter_of(lines[first])))), False)


def _plain(lines: Lines, remark: str = "") -> Reading:
    """Read a name from each line. A spreadsheet may have quoted it, or added empty columns."""
    is_padded = any(all(line.endswith(d) for line in lines.values()) for d in _DELIMITERS)
    names = {
        number: _sole_cell(line) if is_padded or line[0] == line[-1] == '"' else line
        for number, line in lines.items()
    }
    return Reading(names, numbered=False, remark=remark)


def _numbered(lines: Lines) -> Reading | None:
    """Read lines such as "7 cat" and "7,cat", unless the numbers are likely part of the names."""
    rows = _rows_of(lines)
    matches = [match for row in rows if (match := _NUMBER_FIRST.fullmatch(row))]
    names = {int(m["index"]): _sole_cell(m["name"]) or m["index"] for m in matches}
    # Bare numbers, such as a digit classifier's labels, are names and not indices.
    if len(names) != len(rows) or not any(match["name"].strip(_DELIMITERS) for match in matches):
        return None
    if any(match["separator"].strip(" ") for match in matches):
        return Reading(names, numbered=True)
    if _is_one_word_counted(names):
        return None
    is_in_order = list(names) == sorted(names) and min(names) <= 1
    remark = "" if is_in_order else "the number that begins each line counts as its class index"
    return Reading(names, numbered=True, remark=remark)


def _is_one_word_counted(names: Names) -> bool:
    """Return whether the lines are like "2 of spades" and "3 of spades", or like "30 km/h"."""
    ((name, count),) = collections.Counter(names.values()).most_common(1)
    is_common = count == len(names) or (0 not in names and 2 * count > len(names))
    return count > 1 and is_common and name.lower() not in PLACEHOLDERS


def _numbered_at_the_end(lines: Lines) -> Reading | None:
    rows = _rows_of(lines)
    matches = [match for row in rows if (match := _NUMBER_LAST.fullmatch(row))]
    names = {int(match["index"]): _sole_cell(match["name"].strip()) for match in matches}
    is_whole = len(names) == len(rows) > 1 and min(names) <= 1
    return Reading(names, True) if is_whole and max(names) - min(names) < len(rows) else None


def _below_a_title(lines: Lines) -> Iterator[Reading]:
    numbers = list(lines)
    for count in range(1, min(_MAX_TITLE_LINES + 1, len(numbers) - 1)):
        rest = _without(lines, numbers[:count])
        if (reading := _table(rest) or _numbered(rest)) and reading.numbered:
            yield Reading(reading.names, True, f"{lines[numbers[0]]!r} counts as a title")
            return


def _why_not_numbered(lines: Lines) -> str:
    """Explain why lines that nearly all begin with a number are not read as numbered."""
    matches = {number: _NUMBER_FIRST.fullmatch(line) for number, line in lines.items()}
    counts = collections.Counter(int(m["index"]) for m in matches.values() if m and m["name"])
    if counts.total() < 0.75 * len(lines):
        return ""
    if odd := [number for number, match in matches.items() if not match]:
        return f"{lines[odd[0]]!r} has no index, so the numbers are part of the names"
    ((index, count),) = counts.most_common(1)
    repeated = f"several lines begin with {index}, so the numbers are part of the names"
    return repeated if count > 1 else ""


def _table(lines: Lines) -> Reading | None:
    """Read a table whose first row has a heading such as "name" or "label"."""
    first = next(iter(lines))
    delimiter, rest = _delimiter_of(lines[first]), _without(lines, [first])
    headings = [re.sub(r"[\s_.-]", "", cell.lower()) for cell in _cells(lines[first], delimiter)]
    if set(headings).isdisjoint(_NAME_HEADINGS) or not _rows_of(rest):
        return None
    if len(list(filter(None, headings))) == 1 and headings[0]:
        return _numbered(rest) or _plain(rest)
    rows = [_cells(row, delimiter) for row in _rows_of(rest)]
    if (
        all(len(row) == len(headings) + 1 and row[0].isdigit() for row in rows)
        and delimiter == "\t"
    ):
        headings.insert(0, "")  # pandas' index has an empty heading, and the line was stripped.
    columns = [[row[i] if i < len(row) else "" for row in rows] for i in range(len(headings))]
    is_numeric = [all(map(_WHOLE_NUMBER.fullmatch, column)) for column in columns]
    name_columns = [headings.index(word) for word in _NAME_HEADINGS if word in headings]
    name_column = min(name_columns, key=is_numeric.__getitem__)
    index_columns = [headings.index(word) for word in _INDEX_HEADINGS if word in headings]
    for column in index_columns:
        if is_numeric[column] and column != name_column:
            return _indexed([int(float(cell)) for cell in columns[column]], columns[name_column])
    return Reading(dict(enumerate(columns[name_column])), False, _no_index(headings, index_columns))


def _no_index(headings: list[str], index_columns: list[int]) -> str:
    unused = [headings[column] for column in index_columns if headings[column] in ("index", "id")]
    if not unused:
        return ""
    return f"the column {unused[0]!r} is not all whole numbers, so the rows count in their order"


def _indexed(indices: list[int], names: list[str]) -> Reading:
    index, count = collections.Counter(indices).most_common(1)[0]
    if count > 1:
        raise InputError(f"it gives the index {index} to {count} classes")
    return Reading(dict(zip(indices, names, strict=True)), numbered=True)


def _without(lines: Lines, numbers: Sequence[int]) -> Lines:
    """Remove lines, and the blank ones that then come first. Later lines move up."""
    removed, kept, gone = set(numbers), {}, 0
    for number, line in lines.items():
        gone += number in removed
        if number not in removed:
            kept[number - gone] = line
    start = min(kept, default=0)
    return {number - start: line for number, line in kept.items()}


def _rows_of(lines: Lines) -> list[str]:
    """Return the lines, without a spreadsheet's empty rows."""
    return [line for line in lines.values() if line.strip(_DELIMITERS + '" ')]


def _delimiter_of(line: str) -> str:
    return max(_DELIMITERS, key=lambda delimiter: len(_cells(line, delimiter)))


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        (row,) = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    except csv.Error:  # The line is too long to be a table's.
        return [line]
    return [cell.strip() for cell in row]


def _sole_cell(text: str) -> str:
    """Remove the quotes around a name, and the empty cells after it."""
    if not text.endswith((*_DELIMITERS, '"')):
        return text
    cells = list(filter(None, _cells(text, text[-1] if text[-1] in _DELIMITERS else ",")))
    return cells[0] if len(cells) == 1 else text
