"""flan-t5-small learns the quickstart's labels, and then finds them in whole documents."""

import json
import textwrap

import pytest
from harness import parse_json_lines, parse_markup, read_metrics, run_command

# The other tests compile tiny models quickly and run them slowly. This one needs the reverse.
OPTIMIZED = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "0", "XLA_FLAGS": ""}
SENTENCES = [
    "[Greta Holm|Person] flies to [Prague|City] on [Monday|Date]",
    "[Sam Foster|Person] is in [Boston|City] until [Friday|Date]",
    "[Julia Weber|Person] arrives in [London|City] on [Sunday|Date]",
    "[David Brown|Person] leaves [Chicago|City] on [Tuesday|Date]",
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("learning")
    flags = f"--gin.MODEL_DIR={directory}", "--gin.TRAIN_STEPS=24", "--gin.SHOW_SENTENCES=0"
    run_command("t5x", "train", "--gin_file=gin/quickstart.gin", *flags, env=OPTIMIZED)
    return directory


def test_a_short_run_reaches_a_useful_f1(run):
    assert read_metrics(run)["f1"] > 80


def test_layout_loses_few_entities(run):
    prose = ". ".join(SENTENCES) + "."
    layouts = [prose, "\n".join(SENTENCES), "\n".join(f"- {sentence}." for sentence in SENTENCES)]
    documents = [parse_markup(text) for text in layouts]
    texts = [document.text for document in documents]
    texts += [texts[0].lower(), textwrap.fill(texts[0], 44)]
    source = "\n".join(json.dumps({"text": text}) for text in texts)
    output = run_command("twoiner", "extract", run, input=source, env=OPTIMIZED).stdout
    for record, gold in zip(parse_json_lines(output), documents + documents[:1] * 2, strict=True):
        spans = {(entity["start"], entity["end"]) for entity in record["entities"]}
        assert sum((entity.start, entity.end) in spans for entity in gold.entities) >= 11, record
