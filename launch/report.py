"""A sweep's table and plot, beside the figures that the 2INER paper gives."""

import collections
import functools
import io
import re
import statistics
import tomllib
from collections.abc import Mapping
from typing import Any

from launch.grid import SWEEPS, Result, Shots, Sweep
from twoiner_seqio.errors import UserError
from twoiner_seqio.scoring.tables import format_markdown_table

Cell = tuple[str, Shots, str]  # Data set, shots and variant.


def format_table(sweep: Sweep, results: Mapping[str, Result]) -> str:
    """A row for each cell: every seed's score, their mean and population deviation, the paper's."""
    rows = []
    for cell, scores in _group_cells(sweep, results).items():
        row = list(map(str, cell))
        for metric in sweep.metrics:
            values = [run_scores[metric] for run_scores in scores if run_scores]
            row.append(
                ", ".join(
                    f"{run_scores[metric]:.2f}" if run_scores else "not run"
                    for run_scores in scores
                )
            )
            deviation = f" ± {statistics.pstdev(values):.2f}" if len(values) > 1 else ""
            row.append(f"{statistics.mean(values):.2f}{deviation}" if values else "")
            row.append(get_published_score(cell, metric, scores))
        rows.append(row)
    seeds = ", ".join(map(str, sweep.seeds))
    heading = ["Data", "Shots", "Variant"]
    for metric in sweep.metrics:
        heading += [f"`{metric}`, seeds {seeds}", "Mean", "Paper"]
    used = [n for n, name in enumerate(heading) if name != "Paper" or any(row[n] for row in rows)]
    return format_markdown_table(
        [heading[n] for n in used], ([row[n] for n in used] for row in rows)
    )


def render_plot(sweep: Sweep, results: Mapping[str, Result]) -> bytes:
    """A PNG of each score against shots, with a panel for each data set. The paper's are dashed."""
    from matplotlib.figure import Figure

    cells, positions = _group_cells(sweep, results), range(len(sweep.shots))
    size = 4 * len(sweep.data_sets) + 2, 3.5 * len(sweep.metrics)
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(len(sweep.metrics), len(sweep.data_sets), squeeze=False)
    for metric, row in zip(sweep.metrics, panels, strict=True):
        for data_set, axes in zip(sweep.data_sets, row, strict=True):
            for index, variant in enumerate(sweep.variants):
                line = [(data_set, shots, variant) for shots in sweep.shots]
                values = [[s[metric] for s in cells[cell] if s] or [float("nan")] for cell in line]
                means = list(map(statistics.fmean, values))
                deviations = [
                    statistics.pstdev(run_scores) if len(run_scores) > 1 else 0
                    for run_scores in values
                ]
                paper_scores = [
                    get_published_score(cell, metric, cells[cell]) or "nan" for cell in line
                ]
                style: dict[str, Any] = {"color": f"C{index}", "marker": "o"}
                axes.errorbar(positions, means, deviations, label=variant, capsize=3, **style)
                axes.plot(
                    positions,
                    [float(t.split()[0]) for t in paper_scores],
                    ls="--",
                    mfc="w",
                    **style,
                )
            axes.set(title=data_set, xlabel="Shots", ylabel=metric)
            axes.set_xticks(positions, map(str, sweep.shots))
    legend = panels[0, 0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside right center", title="Hollow: the paper's")
    figure.suptitle(sweep.title)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110)
    return image.getvalue()


def update_page(page: str, name: str, table: str) -> str:
    opening, closing = f"<!-- table: {name} -->", "<!-- end -->"
    pattern = re.compile(f"{re.escape(opening)}.*?{closing}", re.DOTALL)
    if not pattern.search(page):
        raise UserError(f"The page needs the lines {opening} and {closing}.")
    return pattern.sub(lambda _: f"{opening}\n{table}\n{closing}", page)


def get_published_score(cell: Cell, metric: str, scores: list[Result | None]) -> str:
    """The paper's figure, which is on the test split, for a variant named as in published.toml."""
    data_set, shots, variant = cell
    if any(run_scores and run_scores["split"] != "test" for run_scores in scores):
        return ""
    return str(
        _read_published().get(metric, {}).get(variant, {}).get(data_set, {}).get(str(shots), "")
    )


@functools.cache
def _read_published() -> dict[str, Any]:
    return tomllib.loads((SWEEPS.parent / "published.toml").read_text("utf-8"))


def _group_cells(sweep: Sweep, results: Mapping[str, Result]) -> dict[Cell, list[Result | None]]:
    """Each seed's scores, or None if it has not finished."""
    cells = collections.defaultdict(list)
    for run in sweep.runs:
        cells[run.data_set, run.shots, run.variant].append(results.get(run.key, {}).get("scores"))
    return cells
