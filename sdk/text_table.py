"""Columns of numbers in a text file, as people and spreadsheets save them."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from runtime.errors import InputError

_SEPARATORS = ("\t", ";", "|", ",", None)
_MOST_TITLE_LINES = 100
_COMMENT = re.compile(r"\s*(//|#(?!N/A|#+[,;\t]|[A-Z/0]+[!?]))")  # but not a spreadsheet's #VALUE! or ####


class Table(NamedTuple):
    names: list[str]  # from the header row, in lower case; empty if there is none
    values: NDArray[np.float64]  # (rows, columns); NaN in a column that holds text


def read_table(path: Path, least_columns: int) -> Table:
    """Read from the first row that holds `least_columns` numbers. What stands above it is a header or a title."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            lines = _Lines(file)
            above: list[str] = []
            for line in lines:
                for separator in _SEPARATORS:
                    if _is_data(line, separator, least_columns):
                        return _parse(path, above, line, lines, separator)
                above.append(line)
                if len(above) > _MOST_TITLE_LINES:
                    break
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    hint = "; it looks like UTF-16, so save it as UTF-8" if "\0" in "".join(above) else ""
    hint = hint or (f"; the last one tried is {above[-1][:80]!r}" if above else "")
    raise InputError(f"cannot read {path}: no row has {least_columns} or more plain numbers{hint}")


class _Lines(Iterator[str]):
    """The lines that hold something, keeping count of where they are in the file."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._numbered, self.number, self.text = enumerate(lines, 1), 0, ""

    def __next__(self) -> str:
        for self.number, line in self._numbered:  # noqa: B020
            self.text = line.rstrip("\r\n")
            if self.text.strip(' "\t;,|\x1a\xa0'):
                return self.text
        raise StopIteration


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


def _plain(line: str, separator: str | None) -> str:
    """Commas that neither separate the cells nor stand beside decimal points are decimal commas."""
    return line.replace(",", ".") if separator != "," and "." not in line else line


def _cells(line: str, separator: str | None) -> list[str]:
    line = _plain(line, separator)[: csv.field_size_limit()].replace("\0", " ")
    return next(csv.reader([line], delimiter=separator), []) if separator else line.replace('"', "").split()


def _is_data(line: str, separator: str | None, least_columns: int) -> bool:
    # In "1,5 2,5 3,5" the commas are decimal, although splitting at them would also leave some numbers.
    if _COMMENT.match(line) or (separator == "," and re.search(r"\d +[-+]?\d", line) and "." not in line):
        return False
    return sum(map(_is_number, _cells(line, separator))) >= least_columns


def _parse(path: Path, above: list[str], first: str, lines: _Lines, separator: str | None) -> Table:
    cells = _cells(first, separator)
    numeric = [column for column, cell in enumerate(cells) if _is_number(cell)]
    before = _cells(above[-1], separator) if above and not _COMMENT.match(above[-1]) else []
    if len(before) == len(cells) and 2 * sum(map(_is_number, before)) >= len(numeric):
        raise InputError(f"cannot read {path}: its first row is not {len(numeric)} numbers: {above[-1][:80]!r}")
    rows = (_plain(line, separator) for line in chain([first], lines) if not _COMMENT.match(line))
    try:
        numbers = np.loadtxt(rows, delimiter=separator, usecols=numeric, comments=None, quotechar='"', ndmin=2)
    except ValueError as error:
        problem = f"line {lines.number} is not {len(numeric)} numbers like the rows above it: {lines.text[:80]!r}"
        raise InputError(f"cannot read {path}: {problem}") from error
    values = np.full((len(numbers), numeric[-1] + 1), np.nan)
    values[:, numeric] = numbers
    headers = (
        [cell.strip(" #/\xa0").lower() for cell in _cells(line.lstrip("#/ "), separator)] for line in reversed(above)
    )
    return Table(next((names for names in headers if len(names) > numeric[-1] > 0), []), values)
