"""Numbers in a table's text, with a point or a comma for decimals and marks between thousands."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from preview_da.io.tables import Table

OTHER = {".": ",", ",": "."}
SPACED = re.compile(r"[+-]?\d{1,3}([ '’\u00a0\u202f\u2009]\d{3})+([.,]\d*)?")


def _decimal(mark: str) -> re.Pattern:
    return re.compile(rf"[+-]?(\d+[{mark}]\d*|[{mark}]\d+)([eE][+-]?\d+)?")


def _grouped(mark: str) -> re.Pattern:
    """With `mark` for decimals, and the other between thousands."""
    return re.compile(rf"[+-]?[1-9]\d{{0,2}}([{OTHER[mark]}]\d{{3}})+([{mark}]\d*)?")


DECIMAL = {mark: _decimal(mark) for mark in OTHER}
GROUPED = {mark: _grouped(mark) for mark in OTHER}


def _plain(cell: str) -> str:
    cell = cell.replace("\N{MINUS SIGN}", "-")
    return re.sub(r"[^\d.,+-]", "", cell) if SPACED.fullmatch(cell) else cell


def _marks(cell: str) -> str:
    """The decimal marks with which `cell` is a number. `1,234` has both, and `12` needs none."""
    return "".join(m for m in OTHER if DECIMAL[m].fullmatch(cell) or GROUPED[m].fullmatch(cell))


def _floats(cells: np.ndarray) -> np.ndarray:
    values = np.array(pd.to_numeric(cells, errors="coerce"), "float64")
    return np.where(np.isfinite(values), values, np.nan)


def _with_commas(table: Table, cells: np.ndarray, marks: np.ndarray, usual: set) -> np.ndarray:
    """Reads `cells`, the distinct ones of a column, or gives infinity for one that is ambiguous.

    A cell such as `1,234` follows the certain cells of its column, or else those of the table.
    """
    shown = set(marks) & set(OTHER) or usual or {"."}
    mark = min(shown) if len(shown) == 1 else ""
    proven = any(m == mark and OTHER[mark] in x for x, m in zip(cells, marks, strict=True) if mark)
    thousands = proven or (mark == "." == OTHER.get(table.separator) and "." in usual)

    def spelled(cell: str, own: str) -> str:
        if len(own) == 2:
            if not mark or not (mark in cell or thousands):
                return "inf"
            own = mark
        return cell.replace(OTHER[own], "").replace(own, ".") if own else cell

    text = np.array([spelled(*pair) for pair in zip(cells, marks, strict=True)], object)
    return np.where((text == "inf") & (marks != ""), np.inf, _floats(text))


def read_numbers(table: Table, columns: Iterable[int]) -> dict[int, np.ndarray]:
    """Each of `columns` as floats, with NaN for a cell that is no finite number."""
    index, cells, values = {}, {}, {}
    for column in columns:
        index[column], cells[column] = pd.factorize(table.cells[column].to_numpy())
        values[column] = _floats(cells[column])
        odd = np.isnan(values[column])
        cells[column][odd] = [_plain(cell) for cell in cells[column][odd]]
        values[column][odd] = _floats(cells[column][odd])
    unread = (cell for column in cells for cell in cells[column][np.isnan(values[column])])
    if any(map(_marks, unread)):
        marks = {c: np.array([_marks(cell) for cell in cells[c]], object) for c in cells}
        usual = set().union(*marks.values()) & set(OTHER)
        for column in cells:
            values[column] = _with_commas(table, cells[column], marks[column], usual)
            problem = "could have a decimal mark or a mark between thousands: write it without"
            table.refuse(np.isinf(values[column])[index[column]], column, f"{problem} the latter")
    return {column: values[column][index[column]] for column in values}
