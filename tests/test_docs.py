"""Runs the manual's examples, for two steps, with a tiny backbone in place of the default one."""

import json
import os
import pathlib
import re
import subprocess
import sys

import gin
import pytest
from harness import ROOT, needs_t5x, parse_json_lines, read_metrics

from twoiner_seqio.checkpoints.manifest import Manifest
from twoiner_seqio.config.macros import read_settings
from twoiner_seqio.config.settings import Settings
from twoiner_seqio.tasks.registry import find_provider


def read_blocks(page, language):
    actual = re.findall(
        rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE
    )
    assert actual
    return "\n".join(actual)


@pytest.mark.parametrize("engine", ["builtin", pytest.param("upstream", marks=needs_t5x)])
def test_examples_run(engine, shallow_backbone, tmp_path):
    (tmp_path / "google").mkdir()
    (tmp_path / "google/flan-t5-base").symlink_to(shallow_backbone)
    environment = os.environ | {
        "PATH": f"{pathlib.Path(sys.executable).parent}:{os.environ['PATH']}"
    }
    outputs = []
    for page, language in (
        ("your-data.md", "sh"),
        ("python-api.md", "python"),
        ("mixtures.md", "sh"),
        ("mixtures.md", "python"),
    ):
        command = ["bash", "-ec"] if language == "sh" else [sys.executable, "-c"]
        program = read_blocks(page, language).replace("twoiner fit", "twoiner fit --steps 2")
        program = re.sub(r"^t5x \w+", rf"\g<0> --engine={engine}", program, flags=re.MULTILINE)
        result = subprocess.run(
            [*command, program.replace("TRAIN_STEPS = 50", "TRAIN_STEPS = 2")],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr[-4000:]
        outputs.append(result.stdout)
    expected = [
        "Is Priya still in Berlin?",
        "in The printer is jammed.",
        "Scores on the test split",
        "type exists in the sentence",
    ]
    assert all(words in output for words, output in zip(expected, outputs, strict=True))
    assert len(parse_json_lines((tmp_path / "predicted.jsonl").read_text())) == 3

    run = tmp_path / "runs/combined"
    metrics, manifest = read_metrics(run), Manifest.read(run)
    assert (metrics["members/mail/support"], metrics["members/orders/support/Product"]) == (4, 2)
    assert "adafactor" in manifest.experiment["optimizer"]
    assert "entity_count" in manifest.experiment["auxiliary_tasks"]
    assert not (tmp_path / "saved/spiece.model").exists()
    line = json.loads(outputs[2].splitlines()[-1])
    assert line["id"] == "order-17"
    assert line["inputs"]["inputs_pretokenized"].startswith(
        "Instruction: List the entities of the Sentence with their types. Alternatives: product."
    )


def test_gin_alone_registers_a_mixture():
    gin.parse_config(read_blocks("mixtures.md", "gin"))
    assert find_provider(read_settings()).name == "mail"


def test_gin_alone_registers_corpora_for_metaner():
    gin.parse_config([(ROOT / "gin/metaner.gin").read_text(), read_blocks("metaner.md", "gin")])
    assert find_provider(read_settings()).tasks[0].kind == "in_context"


def test_every_macro_is_documented():
    page = "".join((ROOT / "docs" / name).read_text() for name in ("settings.md", "metaner.md"))
    assert [field for field in Settings.model_fields if f"`{field.upper()}`" not in page] == []
