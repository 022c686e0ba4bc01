"""Measures twoiner beside its baselines, and prints the tables of docs/speed.md.

It resumes if stopped. Models and figures are kept in $TWOINER_BENCHMARK_DIR, by default
runs/benchmarks; use a new directory after a change. Leave the machine idle.
"""

import argparse
import importlib.util
import statistics
from collections.abc import Iterator
from typing import Any

from benchmarks.measuring import measure
from benchmarks.models import PREDICTORS, WORK, Model
from twoiner_seqio.scoring.tables import format_markdown_table

Table = Iterator[tuple[Any, ...]]  # Its first row is the heading.
_TITLES = {
    "mit_restaurant": "Restaurant",
    "mit_movie": "Movie",
    "atis": "ATIS",
    "conll2003": "CoNLL-2003",
}
_MIT = [(corpus, size) for size in ("small", "base") for corpus in ("mit_restaurant", "mit_movie")]
_speedups: dict[str, dict[str, float]] = {"Extraction": {}, "Training": {}}


def extraction() -> Table:
    yield "Data, backbone", "Twoiner", "CTranslate2", "Ratio", "F1 of each", "Fraction of peak"
    for corpus, size in [*_MIT, ("atis", "small")]:
        sample_count = 160 if size == "small" else 64
        sample_count //= 2 if corpus == "atis" else 1
        twoiner_result = _throughput("twoiner", Model(corpus, size, "shared"), 1600, sample_count)
        baseline_result = _throughput(
            "ctranslate2", Model(corpus, size, "full"), sample_count, sample_count
        )
        title = f"{_TITLES[corpus]}, {size}"
        ratio = _speedups["Extraction"][title] = twoiner_result["rate"] / baseline_result["rate"]
        scores = f"{twoiner_result['f1']:.0f}, {baseline_result['f1']:.0f}"
        yield (
            title,
            twoiner_result["rate"],
            baseline_result["rate"],
            ratio,
            scores,
            _format_utilization(twoiner_result),
        )


def predictors() -> Table:
    yield "Data", "Model", "Sentences a second", "The span head's ratio", "F1"
    for corpus, count in (("mit_restaurant", 1521), ("conll2003", 800)):
        span, ensemble = (_prepared(Model(corpus, "small", name)) for name in PREDICTORS)
        measure("tagger.fine_tune", span)
        span_rate = measure("extraction.throughput", "twoiner", span, count, count)["rate"]
        for title, engine, name in (
            ("`span`", "twoiner", span),
            ("`decoder`", "decoder", ensemble),
            ("`ensemble`", "twoiner", ensemble),
            ("RoBERTa-base, Transformers", "tagger", span),
            ("RoBERTa-base, ONNX Runtime int8", "onnx_tagger", span),
        ):
            figures = measure("extraction.throughput", engine, name, count, count)
            yield (
                _TITLES[corpus],
                title,
                figures["rate"],
                span_rate / figures["rate"],
                figures["f1"],
            )


def prompts() -> Table:
    yield "Engine", "Prompt", "Sentences a second", "F1", "One sentence, ms"
    for engine, prompt, count in (
        ("twoiner", "shared", 1600),
        ("twoiner", "full", 160),
        ("transformers", "full", 160),
        ("ctranslate2", "full", 160),
        ("ctranslate2", "bare", 160),
    ):
        model = Model("mit_restaurant", "small", prompt)
        figures, latency = _throughput(engine, model, count, 160), ""
        if (engine, prompt) in (("twoiner", "shared"), ("ctranslate2", "full")):
            latency = round(measure("extraction.latency", engine, str(model))["milliseconds"])
        yield engine, prompt, figures["rate"], figures["f1"], latency


def training() -> Table:
    yield "Data, backbone", "Twoiner", "Transformers", "Stock T5X", "Ratio", "Fraction of peak"
    for corpus, size in _MIT:
        twoiner_result = measure("training.twoiner", str(Model(corpus, size, "shared")))
        full, title = str(Model(corpus, size, "full")), f"{_TITLES[corpus]}, {size}"
        baseline_rates = [measure("training.transformers", full)["rate"], 0.0]
        if (corpus, size) == _MIT[0] and importlib.util.find_spec("t5x"):
            baseline_rates[1] = measure("training.t5x", full)["rate"]
        ratio = _speedups["Training"][title] = twoiner_result["rate"] / max(baseline_rates)
        rates = (
            f"{rate:.2f}" if rate else "" for rate in (twoiner_result["rate"], *baseline_rates)
        )
        yield title, *rates, ratio, _format_utilization(twoiner_result)


def quality() -> Table:
    yield "Data", "Attention", "Seed 1", "Seed 2", "Seed 3", "Mean"
    for corpus in ("mit_restaurant", "mit_movie"):
        for prompt in ("shared", "full"):
            names = (_prepared(Model(corpus, "small", prompt, seed)) for seed in (1, 2, 3))
            scores = [measure("extraction.quality", name, 400)["f1"] for name in names]
            yield _TITLES[corpus], prompt, *scores, statistics.mean(scores)


def commands() -> Table:
    yield "Command", "Input", "Seconds", "Peak GB"
    for corpus in ("mit_restaurant", "atis", "genia"):
        _prepared(Model(corpus, "small", "shared"))
    for command, given, *request in (
        ("t5x train", "Restaurant 10-shot: 200 steps, then the test set", "train_default"),
        ("t5x train", "3 steps of flan-t5-base", "train_briefly", "base"),
        ("t5x train", "3 steps of T5-large", "train_briefly", "large"),
        ("t5x eval", "Restaurant's 1,521 test sentences", "evaluate", "eval"),
        ("t5x infer", "The same", "evaluate", "infer"),
        ("twoiner extract", "One sentence", "extract_one"),
        ("twoiner extract", "1,000 Restaurant sentences", "extract", "mit_restaurant", 1000, 1),
        ("twoiner extract", "The same, beam 2", "extract", "mit_restaurant", 1000, 2),
        ("twoiner extract", "10,000 of them", "extract", "mit_restaurant", 10_000, 1),
        ("twoiner extract", "1,000 ATIS sentences, many types", "extract", "atis", 1000, 1),
        ("twoiner extract", "500 GENIA sentences, long and nested", "extract", "genia", 500, 1),
        ("twoiner score --html", "1,500 sentences", "score", 1500),
        ("twoiner score --html", "15,000", "score", 15_000),
        ("twoiner convert", "1,500 sentences", "convert", 1500),
        ("twoiner convert", "15,000", "convert", 15_000),
    ):
        figures = measure(f"commands.{request[0]}", *request[1:])
        if "first" in figures:
            yield f"`{command}`", f"{given}, first run", figures["first"], ""
        yield f"`{command}`", given, figures["seconds"], figures["gigabytes"]


def pipeline() -> Table:
    yield "Data", "Sentences a second, in four tasks"
    for corpus in ("mit_restaurant", "atis", "genia"):
        yield (
            corpus,
            round(measure("training.pipeline", str(Model(corpus, "small", "shared")))["rate"]),
        )


def _prepared(model: Model) -> str:
    measure("models.fine_tune", str(model))
    measure("models.write_test_file", model.corpus)
    return str(model)


def _throughput(engine: str, model: Model, count: int, scored: int) -> dict[str, float]:
    name = _prepared(model)
    if engine != "twoiner":
        measure("extraction.convert_for_baselines", name)
    return measure("extraction.throughput", engine, name, count, scored)


def _format_utilization(figures: dict[str, float]) -> str:
    return f"{figures['flops'] / measure('arithmetic.peak')['flops']:.0%}"


def _print_table(table: Table) -> None:
    heading, *rows = ([f"{c:.1f}" if isinstance(c, float) else str(c) for c in r] for r in table)
    print(format_markdown_table(heading, rows))


if __name__ == "__main__":
    tables = {
        t.__name__: t
        for t in (predictors, extraction, prompts, training, quality, commands, pipeline)
    }
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=tables, default=list(tables))
    for name in parser.parse_args().only:
        _print_table(tables[name]())
        print(flush=True)
    print(f"Peak: {measure('arithmetic.peak')['flops'] / 1e9:.0f} GFLOP/s")
    if all(_speedups.values()):
        from benchmarks.chart import plot_speedups

        plot_speedups(_speedups, WORK / "speed.png")
        print(f"Chart: {WORK / 'speed.png'}")
