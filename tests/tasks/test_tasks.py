"""The SeqIO tasks, mixture, converter and metric, and the experiment files."""

import collections
import functools
import hashlib
import http.server
import itertools
import random
import re
import threading

import gin
import numpy as np
import pytest
import seqio
from harness import QUICKSTART, ROOT, build_experiment, parse_markup
from seqeval.metrics import f1_score

from twoiner_seqio import UserError, register_ner
from twoiner_seqio.config import gin_files
from twoiner_seqio.config.macros import read_settings
from twoiner_seqio.corpus.documents import Document, Entity
from twoiner_seqio.corpus.reading import read_labelled
from twoiner_seqio.engine.experiments.factory import open_experiment
from twoiner_seqio.engine.training import build_training_batches
from twoiner_seqio.tasks.datasets.benchmarks import BENCHMARKS, Benchmark, load_benchmark
from twoiner_seqio.tasks.twoiner.swapping import MentionSwapper
from twoiner_seqio.tokenization.annotated import AnnotatedWindow

FLAN = {"INITIAL_CHECKPOINT_PATH": "google/flan-t5-small"}


def take(experiment, count, **options):
    dataset = experiment.mixture.get_dataset(None, seed=1, copy_pretokenized=True, **options)
    return list(itertools.islice(dataset.as_numpy_iterator(), count))


def parse_files(*names, bindings=()):
    gin_files.parse(names, bindings, [str(ROOT)])
    return read_settings()


def test_each_sentence_gives_one_sample_of_each_task_an_epoch(tiny_macros):
    samples = take(build_experiment(tiny_macros, SWAP_SHARE=0), 4 * 80)
    sentences = [
        (s["prompt"][0], s["inputs_pretokenized"].split(b"Sentence: ")[1].split(b" Entities:")[0])
        for s in samples
    ]
    assert len(set(sentences[:160])) == len(set(sentences[160:])) == 160
    assert sentences[:160] != sentences[160:]


@pytest.mark.parametrize(
    ("macros", "counts_per_cycle"),
    [
        ({"AUXILIARY_RATIO": 0.5}, [40, 20, 20, 20]),
        ({"AUXILIARY_RATIO": 0.25}, [56, 14, 14, 14]),
        ({"AUXILIARY_TASKS": []}, [100]),
        ({"AUXILIARY_TASKS": ["entity_typing"]}, [50, 50]),
    ],
)
def test_ratio_is_exact(macros, counts_per_cycle, tiny_macros):
    samples = take(build_experiment(tiny_macros | macros), sum(counts_per_cycle))
    counts = collections.Counter(sample["prompt"][0] for sample in samples)
    assert sorted(counts.values(), reverse=True) == counts_per_cycle


@pytest.mark.parametrize(("everywhere", "fraction"), [(False, 0.25), (True, 1.0)])
def test_examples_are_resampled_in_training_and_fixed_at_inference(
    everywhere, fraction, tiny_macros
):
    experiment = build_experiment(tiny_macros, SHOTS=4, EXAMPLES_ON_ALL_TASKS=everywhere)
    texts = [sample["inputs_pretokenized"].decode() for sample in take(experiment, 40)]
    sampled = [
        text.split(" Examples: ")[1].split(" Sentence: ")[0]
        for text in texts
        if " Examples: " in text
    ]
    assert len(sampled) == fraction * 40 and len(set(sampled)) > 3
    support = " ".join(
        document.text for document in experiment.default_member.data.get_documents("train")
    )
    assert all(
        clause.split(" is a")[0] in support for text in sampled for clause in text.split(". ")
    )
    test = experiment.default_member.main_task.get_dataset(
        None, "test", shuffle=False
    ).as_numpy_iterator()
    assert len({tuple(example["inputs"][: example["prompt"][1]]) for example in test}) == 1


def rows_of_text(macros):
    """Each row's Examples, and its sentences with their clauses."""
    task = build_experiment(macros).default_member.main_task
    samples = list(task.get_dataset(None, seed=1, num_epochs=None).take(80).as_numpy_iterator())
    for row in zip(samples[::2], samples[1::2], strict=True):
        texts = [s["inputs_pretokenized"].decode().split(" Sentence: ") for s in row]
        [prompt] = {prompt for prompt, _ in texts}
        predictions = [s["targets_pretokenized"].decode() for s in row]
        clauses = [re.findall(r" ?(.+?) is a (\w+)\.", text) for text in predictions]
        yield prompt.split("Examples:")[1], list(zip([t for _, t in texts], clauses, strict=True))


@pytest.mark.parametrize("avoid", [True, False])
def test_a_rows_examples_leave_out_its_own_mentions(avoid, tiny_macros):
    demonstrated = [
        f". {mention} is a {kind}." in f".{examples}"
        for examples, sentences in rows_of_text(tiny_macros | {"AVOID_OWN_EXAMPLES": avoid})
        for _, clauses in sentences
        for mention, kind in clauses
    ]
    assert len(demonstrated) > 100 and any(demonstrated) != avoid


def test_swapped_mentions_keep_their_type_and_their_position(tiny_macros):
    def frame(text, mentions):
        for mention, kind in mentions:
            text = text.replace(mention, f"<{kind}>", 1)
        return text

    support = {
        d.text: [(e.mention(d.text), e.label.lower()) for e in d.entities]
        for d in read_labelled(QUICKSTART / "train.jsonl")
    }
    sentences = [sentence for _, row in rows_of_text(tiny_macros) for sentence in row]
    assert {frame(*s) for s in sentences} == {frame(*s) for s in support.items()}
    assert {m for _, items in sentences for m in items} <= {
        m for items in support.values() for m in items
    }
    assert 20 < sum(text not in support for text, _ in sentences) < 70


def test_nested_and_touching_mentions_are_not_swapped():
    nested = Document("Bank of Rome", (Entity(((0, 12),), "A"), Entity(((8, 12),), "A")))
    touching = parse_markup("US[$5|A] or [$6|A]")
    swapper = MentionSwapper([*20 * [nested], parse_markup("[x|A]")], 1.0)
    assert swapper.swap(nested, random.Random(0)) == nested
    assert swapper.swap(touching, random.Random(0)) == parse_markup("US[$5|A] or [x|A]")


def test_the_training_split_is_scored_as_it_was_written(tiny_macros):
    experiment = build_experiment(tiny_macros)
    samples = experiment.default_member.main_task.get_dataset(
        None, "train", shuffle=False
    ).as_numpy_iterator()
    texts = [sample["inputs_pretokenized"].decode().split(" Sentence: ") for sample in samples]
    assert [text for _, text in texts] == [
        d.text for d in experiment.default_member.data.get_documents("train")
    ]
    assert len({prompt for prompt, _ in texts}) == 1


def test_batches_follow_from_seed_and_step_and_hold_batch_size_sentences(tiny_macros):
    experiment = build_experiment(tiny_macros)
    batches = list(itertools.islice(build_training_batches(experiment), 12))
    np.testing.assert_equal(next(build_training_batches(experiment, 11)), batches[11])
    taken = np.cumsum([batch["targets"][:, 2].max(-1).sum() for batch in batches])
    step_samples = 4 * tiny_macros["BATCH_SIZE"]
    behind = step_samples * np.arange(1, 13) - taken
    assert behind.min() >= 0 and behind.max() <= step_samples
    other = next(
        build_training_batches(build_experiment(tiny_macros, RANDOM_SEED=5, SUPPORT_SEED=0))
    )
    assert not np.array_equal(other["targets"], batches[0]["targets"])


@pytest.mark.parametrize(("sentences", "steps"), [(3, 60), (100, 100), (400, 200), (6400, 1600)])
def test_default_steps_grow_as_the_root_of_the_data_down_to_two_epochs(sentences, steps):
    name = register_ner("sized", lambda: sentences * [parse_markup("in [Oslo|LOC]")])
    assert build_experiment(FLAN, MIXTURE_OR_TASK_NAME=name).train_steps == steps


def test_the_papers_settings_undo_ours():
    settings = parse_files("gin/mit_movie.gin", "gin/paper.gin")
    assert (settings.auxiliary_ratio, settings.examples_in_prompt) == (1, 80)
    assert (settings.label_words, settings.swap_share, settings.min_score) == ({}, 0, 0)
    assert (settings.adam_betas, settings.max_gradient_norm) == ((0.9, 0.999), None)


def test_lengths_that_would_trim_are_refused(tiny_macros):
    experiment = build_experiment(tiny_macros, TASK_FEATURE_LENGTHS={"inputs": 512, "targets": 9})
    with pytest.raises(UserError, match="allows 9 tokens of targets"):
        experiment.check_data()


def evaluate_texts(experiment, predictions):
    """Scores `predictions` as a standard model's output would be: through SeqIO's own converter."""
    evaluator = seqio.Evaluator(
        experiment.provider.name, seqio.EncDecFeatureConverter(pack=False), "test"
    )
    width = max(map(len, predictions))
    output = list(enumerate(np.pad(tokens, (0, width - len(tokens))) for tokens in predictions))
    metrics, _ = evaluator.evaluate(
        compute_metrics=True,
        predict_with_aux_fn=lambda _: (output, {"scores": [0.0] * len(output)}),
    )
    return metrics.result()[experiment.default_member.main_task.name]


def test_metric_agrees_with_seqeval_on_imperfect_predictions(shared_data):
    experiment = build_experiment(
        FLAN, MIXTURE_OR_TASK_NAME="mit_restaurant", SHOTS=10, ATTENTION="full"
    )
    template, rng = experiment.default_member.data.template, np.random.default_rng(0)
    predictions, gold, predicted = [], [], []
    for labelled in experiment.default_member.data.get_windows("test"):
        words = labelled.window.text.split()
        kept = [e for e in labelled.entities if rng.random() > 0.2]
        if len(set(words)) == len(words):  # With no repeated word, the target fixes the offsets.
            kept = [type(e)(e.fragments, rng.choice([e.label, e.label, "Price"])) for e in kept]
        else:
            kept = []
        predictions.append(template.build_target(AnnotatedWindow(labelled.window, kept)).tokens)
        for tags, entities in ((gold, labelled.entities), (predicted, kept)):
            tags.append(["O"] * len(words))
            for entity in entities:
                for n, position in enumerate(labelled.window.positions(entity)):
                    tags[-1][position] = f"{'I' if n else 'B'}-{entity.label}"
    scores = evaluate_texts(experiment, predictions)
    assert 40 < scores["f1"] < 80
    assert scores["f1"] == pytest.approx(100 * f1_score(gold, predicted))


def test_types_missing_from_training_are_misses_and_paper_f1_loses_dots():
    train = [parse_markup("in [Oslo|LOC]")]
    test = [parse_markup("[Rome|LOC] or the [U.S.|LOC] in [May|DATE]")]
    experiment = build_experiment(
        FLAN,
        MIXTURE_OR_TASK_NAME=register_ner("dots", lambda: train, test=lambda: test),
        ATTENTION="full",
    )
    [labelled] = experiment.default_member.data.get_windows("test")
    scores = evaluate_texts(
        experiment,
        [
            experiment.default_member.data.template.build_target(
                labelled.keep_labels(["LOC"])
            ).tokens
        ],
    )
    assert (scores["f1"], scores["f1/LOC"], scores["recall/DATE"], scores["paper_f1"]) == (
        80,
        100,
        0,
        50,
    )


def test_a_standard_program_gets_the_papers_ratio_and_no_threshold():
    documents = [parse_markup("in [Oslo|LOC]")]
    name = register_ner("stock", lambda: documents, test=lambda: documents)
    mixture, main = map(seqio.get_mixture_or_task, (name, f"{name}_main"))
    assert list(map(mixture.get_rate, mixture.tasks)) == [1, 1, 1, 1]
    [metric], target = main.metric_fns, {"split": "test", "window": 0}
    assert metric([target], ["Oslo is a location."], {"scores": [-9.0]})["f1"] == 100


def test_a_users_mixture_of_mixtures_packs(tiny_macros):
    register_ner("first", QUICKSTART / "train.jsonl")
    register_ner("first", QUICKSTART / "train.jsonl")
    register_ner("second", QUICKSTART / "test.jsonl")
    seqio.MixtureRegistry.add("both", [("first", 1), ("second", 3)])
    experiment = build_experiment(tiny_macros, MIXTURE_OR_TASK_NAME="both")
    assert experiment.default_member.main_task.name == "second_main"
    batches = itertools.islice(build_training_batches(experiment), 5)
    assert max(batch["prompts"][:, 2].max() for batch in batches) > 4


@pytest.mark.parametrize(
    ("name", "sizes"), [("atis", {"train": 4978, "test": 893}), ("cadec", {"test": 1160})]
)
def test_tfds_gives_back_the_files(name, sizes, shared_data):
    for split, size in sizes.items():
        documents = load_benchmark(name, split)
        assert len(documents) == size
        assert documents == read_labelled(shared_data / name / BENCHMARKS[name].files[split])


def test_download_is_checked_against_its_checksum(monkeypatch, tmp_path):
    content = b"B-Dish\tpizza\nO\tnow\n"
    (tmp_path / "file.bio").write_bytes(content)
    monkeypatch.delenv("TWOINER_DATA_DIR", raising=False)
    monkeypatch.setattr(seqio.utils, "_TFDS_DATA_DIR_OVERRIDE", str(tmp_path / "tfds"))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        for name, checksum in (
            ("valid", hashlib.sha256(content).hexdigest()),
            ("altered", "0" * 64),
        ):
            benchmark = Benchmark(
                "", address, {"train": "file.bio"}, address, {"train": (len(content), checksum)}
            )
            monkeypatch.setitem(BENCHMARKS, name, benchmark)
        assert load_benchmark("valid", "train") == [parse_markup("[pizza|Dish] now")]
        with pytest.raises(UserError, match="wrong checksum"):
            load_benchmark("altered", "train")
        server.shutdown()


def test_missing_benchmark_says_which_file_goes_where(monkeypatch, tmp_path):
    monkeypatch.setenv("TWOINER_DATA_DIR", str(tmp_path))
    with pytest.raises(UserError, match=rf"eng\.train.* in {tmp_path}/conll2003/"):
        load_benchmark("conll2003", "train")


@pytest.mark.parametrize("path", sorted(ROOT.glob("gin/**/*.gin")), ids=lambda path: path.stem)
def test_every_gin_file_parses_over_an_experiment(path):
    assert (
        parse_files("gin/atis.gin", str(path)).mixture_or_task_name in seqio.MixtureRegistry.names()
    )


@pytest.mark.parametrize(
    ("shots", "batch_size", "rate"), [(10, 2, 2e-5), (20, 4, 5e-5), (50, 8, 5e-5), (None, 32, 1e-4)]
)
def test_paper_settings_follow_the_shots(shots, batch_size, rate):
    settings = parse_files("gin/mit_movie.gin", "gin/paper.gin", bindings=[f"SHOTS = {shots}"])
    assert (
        settings.batch_size,
        settings.learning_rate,
        settings.beam_size,
        settings.attention,
    ) == (batch_size, rate, 2, "full")


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("SHOT = 5", "Did you mean SHOTS"),
        ("SHOTS = 0", "SHOTS = 0 is not valid"),
        ("DTYPE = 'float16'", "'bfloat16' or 'float32'"),
        ("SHOTS = %NOTHING", "NOTHING"),
        ("MIXTURE_OR_TASK_NAME = 'mit_resturant'", "Did you mean mit_restaurant"),
        ("INITIAL_CHECKPOINT_PATH = '/no/such/model'", "no model at /no/such/model"),
        ("nothing.at_all = 1", "not valid"),
    ],
)
def test_errors_get_one_line(binding, message):
    with pytest.raises(UserError, match=message) as caught:
        open_experiment(parse_files("gin/quickstart.gin", bindings=[binding]))
    assert "\n" not in str(caught.value)


def test_a_users_own_macro_is_allowed_if_something_reads_it():
    gin.parse_config(["MY_SEED = 4", "RANDOM_SEED = %MY_SEED"])
    assert read_settings().random_seed == 4
