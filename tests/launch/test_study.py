"""`python -m launch.study`, against a stand-in for `t5x`, and the sweeps that ship."""

import json
import os
import re
import sys
import tomllib

import pytest
from harness import ROOT

from launch import study
from launch.grid import SWEEPS, read_results, read_sweep
from launch.report import format_table, get_published_score, update_page
from launch.staleness import parse_run_settings
from twoiner_seqio import UserError
from twoiner_seqio.config.settings import Settings

SWEPT = ("mixture_or_task_name", "shots", "random_seed", "label_words")
STAND_IN = f"""#!{sys.executable}
import ast, json, pathlib, sys
flags = (argument[6:].split("=", 1) for argument in sys.argv if argument.startswith("--gin."))
macros = {{name: ast.literal_eval(value) for name, value in flags}}
print(macros["RANDOM_SEED"], file=open("calls", "a"))
if macros["RANDOM_SEED"] == 2 and pathlib.Path("fail").exists():
    sys.exit(2)
folder, score = pathlib.Path(macros.pop("MODEL_DIR")), macros["SHOTS"] + macros["RANDOM_SEED"]
scores = dict.fromkeys(["f1", "precision", "recall", "span_f1", "paper_f1"], score)
(folder / "metrics.json").write_text(json.dumps(dict(split="test", **scores)))
defaults = {Settings(threshold=0.4).model_dump(mode="json", exclude=set(SWEPT))!r}
manifest = defaults | dict(experiment=defaults | macros)
(folder / "twoiner.json").write_text(json.dumps(manifest))
"""
SWEEP = """
title = "Mine"
data_sets = ["mit_movie"]
shots = [10, 20]
seeds = [1, 2]
[variants]
2INER = { macros = { LABEL_WORDS = { YEAR = "$(it's) a year" } } }
"""


@pytest.fixture
def run_sweep(tmp_path, monkeypatch):
    (tmp_path / "t5x").write_text(STAND_IN)
    (tmp_path / "t5x").chmod(0o755)
    (tmp_path / "mine.toml").write_text(SWEEP)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return lambda *more: study.main(["mine.toml", "--out", "my runs", *more])


def test_a_sweep_resumes_and_reports_beside_the_paper(run_sweep, tmp_path):
    (tmp_path / "fail").touch()
    assert run_sweep() == 1
    assert (
        "| 11.00, not run | 11.00 | 72.93 ± 0.91 |" in (tmp_path / "my runs/table.md").read_text()
    )

    (tmp_path / "fail").unlink()
    (tmp_path / "page.md").write_text("a\n<!-- table: mine -->\nold\n<!-- end -->\nb")
    assert run_sweep("--page", "page.md", "--chips", "2") == 0
    assert (tmp_path / "calls").read_text().split() == ["1", "1", "2", "2", "2", "2"]
    row = "| mit_movie | 20 | 2INER | 21.00, 22.00 | 21.50 ± 0.50 | 76.86 ± 0.53 |"
    assert (tmp_path / "page.md").read_text().endswith(f"{row}\n<!-- end -->\nb")
    assert (tmp_path / "my runs/plot.png").read_bytes().startswith(b"\x89PNG")
    result = json.loads((tmp_path / "results/mine.jsonl").read_text().splitlines()[0])
    assert result["settings"]["LABEL_WORDS"] == {"YEAR": "$(it's) a year"} and result["commit"]

    (tmp_path / "mine.toml").write_text(SWEEP.replace("a year", "a date"))
    assert run_sweep("--report-only") == 0
    assert (tmp_path / "my runs/table.md").read_text().count("not run") == 4


def test_a_result_from_other_settings_is_not_passed_off_as_current(run_sweep, tmp_path):
    (tmp_path / "mine.gin").write_text("LEARNING_RATE = 0.1")
    (tmp_path / "mine.toml").write_text(SWEEP.replace("mit_movie", "mine.gin"))
    first = read_sweep(tmp_path / "mine.toml").runs[0]
    result = {"arguments": first.arguments, "settings": {"learning_rate": 0.2}}
    (tmp_path / "old.jsonl").write_text(json.dumps(result))
    with pytest.raises(UserError, match=r"old.jsonl:1: .*LEARNING_RATE was 0.2, now 0.1"):
        run_sweep("--results", "old.jsonl")


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [("seeds", "seed", "seeds"), ("[10, 20]", "[0]", "shots"), ('"Mine"', "Mine", "line 2")],
)
def test_a_invalid_sweep_is_explained(before, after, message, run_sweep, tmp_path):
    (tmp_path / "mine.toml").write_text(SWEEP.replace(before, after))
    with pytest.raises(UserError, match=f"mine.toml: .*{message}"):
        run_sweep()


@pytest.mark.parametrize("path", sorted(SWEEPS.glob("*.toml")), ids=lambda path: path.stem)
def test_each_run_of_a_shipped_sweep_has_valid_settings(path):
    sweep = read_sweep(path)
    for run in sweep.runs[: len(sweep.runs) // len(sweep.seeds)]:
        settings = parse_run_settings(run)
        assert (settings.mixture_or_task_name, settings.shots or "all") == (run.data_set, run.shots)


def test_the_shipped_sweeps_cover_every_published_figure():
    figures = tomllib.loads((ROOT / "launch/published.toml").read_text("utf-8"))
    count = sum(len(s) for rows in figures.values() for row in rows.values() for s in row.values())
    cells = {
        ((run.data_set, run.shots, run.variant), metric)
        for sweep in map(read_sweep, SWEEPS.glob("table*.toml"))
        for run in sweep.runs
        for metric in sweep.metrics
    }
    assert len(cells) == count and all(
        get_published_score(cell, metric, []) for cell, metric in cells
    )


def test_the_manuals_tables_are_those_of_the_results_files():
    pages = [path.read_text("utf-8") for path in (ROOT / "docs").glob("*.md")]
    tables = [(p, name) for p in pages for name in re.findall(r"^<!-- table: (\w+) -->", p, re.M)]
    assert tables
    for page, name in tables:
        results = read_results(ROOT / f"results/{name}.jsonl")
        table = format_table(read_sweep(SWEEPS / f"{name}.toml"), results)
        assert results and update_page(page, name, table) == page
