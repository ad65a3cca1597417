"""Tables of text as people save them: any separator, a title above the header, empty rows."""

import csv
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from preview_da.errors import InputError

MISSING = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-", "?"}
MAX_BYTES = 2**28
SEPARATORS = ",;\t| "


def read_table(
    path: Path, needed: Sequence[str], match: Callable[[Sequence[str]], dict[str, str]]
) -> pd.DataFrame:
    """The text below the header, indexed by line number.

    `match(cells)` maps our name for each column to its cell in a header, which must have `needed`.
    """
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit for tables, {MAX_BYTES // 2**20} MB")
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from error
    for above, line in enumerate(lines):
        words = re.findall(r"\w+", line)
        if set(needed) <= set(match(list(set(words)))):
            separator = max(SEPARATORS[:-1], key=line.count)
            separator = separator if separator in line else " "
            rows = csv.reader(lines[above:], delimiter=separator, skipinitialspace=True)
            header = [cell.strip() for cell in next(rows)]
            names = match(header)
            if set(needed) <= set(names):
                break
    else:
        raise InputError(f"{path} has no header with the columns {', '.join(needed)}")

    records, width = {}, max(i for i, name in enumerate(header) if name) + 1
    for row in rows:
        cells, number = [cell.strip() for cell in row], above + rows.line_num
        if any(cells[width:]):
            raise InputError(f"{path}, line {number}: there are more cells than columns")
        comment = cells[:1] and re.match(r"#(\s|$)", cells[0])  # Not an error such as #REF!.
        if any(cells) and not comment and cells != header:
            records[number] = (cells + [""] * width)[:width]
    table = pd.DataFrame.from_dict(records, "index", columns=range(width), dtype=object)
    table = pd.DataFrame({ours: table[header.index(theirs)] for ours, theirs in names.items()})
    table.attrs = {"decimal_comma": separator != ",", "header": names}
    return table


def refuse(bad: pd.Series, column: pd.Series, problem: str, path: Path) -> None:
    if bad.any():
        line = bad.idxmax()
        raise InputError(f"{path}, line {line}: {column.name} {str(column[line])!r} {problem}")


def numbers(table: pd.DataFrame, name: str, path: Path) -> pd.Series:
    text = table[name].str.replace("\N{MINUS SIGN}", "-")
    text = text.str.replace(",", ".") if table.attrs["decimal_comma"] else text
    values = pd.to_numeric(text, errors="coerce")
    refuse(~np.isfinite(values), table[name], "is not a number", path)
    return values.astype("float64")
