"""Tables for the terminal and for Markdown."""

import platform
from typing import Any

import jax

from preview_da.parallel import workers


def hardware() -> str:
    """In words."""
    kind = jax.local_devices()[0].device_kind
    return f"{len(workers())} × {kind} ({platform.machine()}), jax {jax.__version__}"


def score_text(score: dict[str, Any]) -> str:
    """A `value` with its `standard_error`."""
    error = score["standard_error"]
    return f"{score['value']:.3g}" + (f" ± {float(f'{error:.1g}'):g}" if error else "")


def table(rows: list[dict[str, Any]]) -> str:
    """Markdown whose columns also line up as plain text."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    cells = [names, *([str(row.get(name, "")) for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    lines = (" | ".join(map(str.ljust, line, widths, strict=True)) for line in cells)
    return "\n".join(f"| {line} |" for line in lines)


def _cell(value: Any) -> Any:
    if isinstance(value, dict):
        return score_text(value)
    return f"{value:.3g}" if isinstance(value, float) else value


def formatted(rows: list[dict[str, Any]]) -> str:
    """`table`, with numbers and scores to three digits."""
    return table([{name: _cell(value) for name, value in row.items()} for row in rows])
