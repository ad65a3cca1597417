"""A benchmark's results as Markdown."""

from collections.abc import Callable
from typing import Any

from .printing import score_text, table

Row = dict[str, Any]


def _by_task(rows: list[Row], cell: Callable[[Row], str]) -> str:
    lines: dict[str, Row] = {}
    for row in rows:
        if row["full"]:
            line = lines.setdefault(row["method"], {"method": row["method"]})
            line[row["task"]] = cell(row) if "scores" in row else "diverged"
    return table(list(lines.values()))


def _details(row: Row, names: list[str]) -> Row:
    line = {"method": f"{row['method']} {row['effort']}".strip(), "lead": row["lead"]}
    line["trajectories"] = row["trajectories"]
    if "scores" not in row:
        return line | {names[0]: "diverged"}
    line |= {name: score_text(row["scores"][name]) for name in names}
    if "control_scores" in row:
        ratio = row["scores"][names[0]]["value"] / row["control_scores"][names[0]]["value"]
        line["error ÷ control's"] = f"{ratio:.2f}"
    return line | {
        "sampling s": f"{row['seconds_a_trajectory']:.3g}",
        "compile s": f"{row['compile_seconds']:.1f}",
        "memory MB": f"{row['memory_bytes'] / 1e6:.0f}",
    }


def markdown(report: dict[str, Any]) -> str:
    """The whole page."""
    rows = report["rows"]
    scored = [row for row in rows if "scores" in row]
    names = list({name: 0 for row in scored for name in row["scores"] if name.endswith("_rmsd")})
    ours = {
        row["task"]: row["seconds_a_trajectory"] for row in scored if row["method"] == "control"
    }

    def errors(row: Row) -> str:
        return " / ".join(f"{row['scores'][name]['value']:.4f}" for name in names)

    def seconds(row: Row) -> str:
        time = row["seconds_a_trajectory"]
        return f"{time:.3g}" + (
            f" ({time / ours[row['task']]:.3g}×)" if row["task"] in ours else ""
        )

    parts = [
        f"# Benchmark: forecaster {report['forecaster']}",
        f"Trajectories of {report['frames']} frames on {report['hardware']}. Slow methods use the "
        "first few trajectories, so compare them through “error ÷ control's”, which scores both on "
        "those. ± is the standard error over trajectories. “lead” is the furthest ahead that a "
        "frame's estimate has seen. Times are for one trajectory, and memory is the peak of the "
        "compiled program's buffers for one.",
        f"## Error: {' / '.join(names)}",
        _by_task(rows, errors),
        "## Sampling seconds (multiple of the controller's)",
        _by_task(rows, seconds),
    ]
    for row in scored:
        if "flops_a_trajectory" in row:
            rate, peak = row["flops_a_trajectory"] / ours[row["task"]], report["matmul_rate"]
            parts.append(
                f"On {row['task']} the controlled sampler does {rate / 1e9:.0f} GFLOP/s in "
                f"products, convolutions and FFTs: {rate / peak:.0%} of the float32 matmul "
                f"rate, {peak / 1e9:.0f} GFLOP/s."
            )
    for task in dict.fromkeys(row["task"] for row in rows):
        others = [
            {"method": row["method"]}
            | {name: score_text(x) for name, x in row["scores"].items() if name not in names}
            for row in scored
            if row["task"] == task and row["full"]
        ]
        details = [_details(row, names) for row in rows if row["task"] == task]
        parts += [f"## {task}", table(details), table(others)]
    return "\n\n".join(parts) + "\n"
