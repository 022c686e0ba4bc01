"""Damaged checkpoints, manifests and downloads; vocabularies that Transformers saved."""

import json
import shutil

import huggingface_hub
import numpy as np
import pytest
import transformers
from harness import QUICKSTART, ROOT, build_settings, read_weights, train
from hypothesis import given
from hypothesis import strategies as st

from twoiner_seqio import Extractor, UserError
from twoiner_seqio.checkpoints.checksums import compute_checksums
from twoiner_seqio.checkpoints.locating import find_model
from twoiner_seqio.corpus.reading import read_labelled


def overwrite_blocks(directory, content):
    """As a bad disk would, in every large file of weights."""
    for path in directory.rglob("d/*"):
        if (size := path.stat().st_size) > 100_000:
            with path.open("r+b") as file:
                for tenth in range(1, 10):
                    file.seek(size * tenth // 10)
                    file.write(content)


def test_damaged_weights_are_refused_in_extraction_and_on_resuming(tiny_macros, tiny_run_copy):
    overwrite_blocks(tiny_run_copy, b"\x01\x02\x03\x3c")
    with pytest.raises(UserError, match=r"checkpoint_60 is damaged: \d+ array"):
        Extractor.load(tiny_run_copy)
    shutil.rmtree(tiny_run_copy / "checkpoint_60")
    with pytest.raises(UserError, match="checkpoint_50 is damaged"):
        train(build_settings(tiny_macros, MODEL_DIR=tiny_run_copy))


def test_zeroed_sectors_are_found_in_a_checkpoint_with_no_checksums(tmp_path):
    run = shutil.copytree(ROOT / "tests/runs/format_3", tmp_path / "run")
    overwrite_blocks(run, bytes(512))
    with pytest.raises(UserError, match="checkpoint_10 is damaged"):
        Extractor.load(run)


@given(index=st.integers(0, 95), other=st.integers(0, 95), bit=st.integers(0, 31))
def test_a_flipped_bit_or_two_swapped_values_change_the_checksum(index, other, bit):
    array = np.random.default_rng(0).standard_normal((8, 12), np.float32)
    flipped, swapped = array.copy(), array.copy()
    flipped.view(np.uint32).flat[index] ^= np.uint32(1 << bit)
    swapped.flat[[index, other]] = array.flat[[other, index]]
    checksums = compute_checksums({"array": array, "flipped": flipped, "swapped": swapped})
    assert checksums["flipped"] != checksums["array"]
    assert (checksums["swapped"] == checksums["array"]) == (index == other)


@pytest.mark.parametrize(
    "change",
    [
        lambda _: None,
        lambda _: [],
        lambda fields: fields | {"format_version": "4"},
        lambda fields: fields | {"format_version": 0},
        lambda fields: fields | {"schemas": {}},
        lambda fields: fields | {"beam_size": 0},
        lambda fields: fields | {"network": fields["network"] | {"emb_dim": None}},
        lambda fields: fields | {"experiment": None},
    ],
)
def test_a_damaged_manifest_gets_one_line(change, tiny_run_copy):
    path = tiny_run_copy / "twoiner.json"
    path.write_text(json.dumps(change(json.loads(path.read_text()))))
    with pytest.raises(UserError, match=r"^\S+twoiner.json is damaged: .*$"):
        Extractor.load(tiny_run_copy)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "spiece.model"])
def test_a_truncated_backbone_file_gets_one_line(name, tiny_backbone, tmp_path):
    model = shutil.copytree(tiny_backbone, tmp_path / "model")
    (model / name).write_bytes((model / name).read_bytes()[:99])
    with pytest.raises(UserError, match=r"^\S+ is (damaged: |not a SentencePiece).*$"):
        read_weights(model)


def test_a_broken_download_gets_one_line(monkeypatch):
    class RemoteProtocolError(Exception):
        """As the HTTP client's is, it is no OSError."""

    def download(*arguments, **options):
        raise RemoteProtocolError("peer closed connection")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    with pytest.raises(UserError, match=r"^.*could be downloaded.*RemoteProtocolError.*$"):
        find_model("someone/some-model")


def test_a_tokenizer_json_gives_the_tokens_of_its_sentencepiece_model(t5_vocabulary, tmp_path):
    original = find_model("google/flan-t5-small").weights
    transformers.AutoTokenizer.from_pretrained(original).save_pretrained(tmp_path)
    for name in ("config.json", "model.safetensors"):
        (tmp_path / name).symlink_to(original / name)
    assert not (tmp_path / "spiece.model").exists()
    vocabulary = find_model(tmp_path).vocabulary
    texts = [document.text for document in read_labelled(QUICKSTART / "train.jsonl")]
    assert vocabulary.size == t5_vocabulary.size
    for text in [*texts, "ﬁnal\xa0cut ＡＢＣ ½ Łódź Rene\u0301e 🙂 <pad> </s>"]:
        assert vocabulary.encode(text) == t5_vocabulary.encode(text)
        assert vocabulary.encode(text, False) == t5_vocabulary.encode(text, False)
