"""What a researcher adds to the mixture: tasks, instructions and corpora."""

import collections
import itertools

import gin
import numpy as np
import pytest
import seqio
import tensorflow as tf
from harness import QUICKSTART, build_experiment, parse_markup

from twoiner_seqio import UserError, load_vocabulary, register_auxiliary_task, register_ner
from twoiner_seqio.corpus.reading import read_labelled
from twoiner_seqio.engine.training import build_training_batches
from twoiner_seqio.tasks.twoiner import tasks
from twoiner_seqio.tasks.twoiner.sentences import decode_sentence

PAIRS = {"inputs": ["Ask Maria", "Pay the bank today"], "targets": ["Maria", "the bank"]}


@pytest.fixture
def count_task(monkeypatch):
    monkeypatch.setattr(tasks, "_SPEC_REGISTRY", dict(tasks._SPEC_REGISTRY))
    return register_auxiliary_task(
        "count", "Count them.", lambda d: f"{len(d.entities)} {d.text[:3]}"
    )


def build_pair_task(name, vocabulary):
    source = seqio.FunctionDataSource(
        lambda split, shuffle_files, seed=None: tf.data.Dataset.from_tensor_slices(PAIRS), ["train"]
    )
    steps = [seqio.preprocessors.tokenize, seqio.preprocessors.append_eos]
    return seqio.Task(name, source, dict.fromkeys(PAIRS, seqio.Feature(vocabulary)), steps)


def take_texts(mixture, count):
    dataset = mixture.get_dataset(None, seed=1, copy_pretokenized=True).take(count)
    return [
        (example["inputs_pretokenized"].decode(), example["targets_pretokenized"].decode())
        for example in dataset.as_numpy_iterator()
    ]


def test_the_tasks_are_named_preprocessors_over_text_and_spans(tiny_macros):
    rates = build_experiment(tiny_macros).task_rates
    names = [task.preprocessors[0].func.__name__ for task in rates]
    assert names == ["entity_extraction", "entity_typing", "main_task", "type_extraction"]
    assert list(rates.values()) == [1, 1, 1, 1]
    examples = next(iter(rates)).source.get_dataset("train", shuffle=False).as_numpy_iterator()
    assert list(map(decode_sentence, examples)) == read_labelled(QUICKSTART / "train.jsonl")


@pytest.mark.parametrize("seeds", [(None, None, None), (1, 1, 1), (1, 2, 3)])
@pytest.mark.parametrize("shuffle", [True, False])
def test_shards_are_disjoint_and_complete(seeds, shuffle, tiny_macros):
    task = build_experiment(tiny_macros).default_member.main_task
    shards = (
        task.get_dataset(shuffle=shuffle, seed=seed, shard_info=seqio.ShardInfo(index, 3))
        for index, seed in enumerate(seeds)
    )
    assert sorted(int(example["window"]) for shard in shards for example in shard) == [*range(40)]


def test_experiments_do_not_change_one_another_or_the_registered_tasks(tiny_macros, tiny_backbone):
    first = build_experiment(tiny_macros, SHOTS=1)
    expected = take_texts(first.mixture, 8)
    take_texts(build_experiment(tiny_macros, SHOTS=4, ATTENTION="full").mixture, 1)
    assert take_texts(first.mixture, 8) == expected
    registered = seqio.get_mixture_or_task("quickstart_main")
    gin.parse_config(f"INITIAL_CHECKPOINT_PATH = '{tiny_backbone}'")
    assert registered.num_input_examples("train") == 40
    gin.parse_config("SHOTS = 1")
    assert registered.num_input_examples("train") == len(first.default_member.data.support) < 6


def test_a_fifth_task_is_mixed_in_only_if_it_is_named(count_task, tiny_macros):
    assert len(build_experiment(tiny_macros).task_rates) == 4
    experiment = build_experiment(tiny_macros, AUXILIARY_TASKS=[count_task], SWAP_SHARE=0)
    samples = take_texts(experiment.mixture, 80)
    assert {sample for sample in samples if sample[0].startswith("Instruction: Count")} == {
        (f"Instruction: Count them. Sentence: {d.text}", f"{len(d.entities)} {d.text[:3]}".strip())
        for d in read_labelled(QUICKSTART / "train.jsonl")
    }


def test_instructions_are_used_as_bound_and_stored(tiny_macros):
    instructions = {"main": "Tag it", "entity_typing": "Type them."}
    experiment = build_experiment(tiny_macros, INSTRUCTIONS=instructions)
    assert {inputs.split(".")[0] for inputs, _ in take_texts(experiment.mixture, 4)} == {
        "Instruction: Tag it",
        "Instruction: Type them",
        "Instruction: Please extract entities from the Sentence",
        "Instruction: Please extract all entity types appeared in the Sentence",
    }
    assert experiment.build_manifest().get_schema().instructions == instructions


@pytest.mark.parametrize(
    ("macros", "message"),
    [
        ({"AUXILIARY_TASKS": ["entity_typng"]}, "Did you mean entity_typing"),
        ({"INSTRUCTIONS": {"mian": "Tag"}}, "Did you mean main"),
        ({"INSTRUCTIONS": {"main": ""}}, "INSTRUCTIONS"),
        ({"LABEL_WORDS": {"Persno": "human"}}, "Did you mean Person"),
        ({"MIXTURE_OR_TASK_NAME": "quickstart_entity_typing"}, "no main task"),
    ],
)
def test_a_wrong_name_is_explained(macros, message, tiny_macros):
    with pytest.raises(UserError, match=message):
        build_experiment(tiny_macros | macros).check_data()


def test_a_wrong_auxiliary_task_is_explained(count_task, tiny_macros):
    with pytest.raises(UserError, match="set INSTRUCTIONS"):
        register_auxiliary_task("main", "Tag", str)
    register_auxiliary_task(count_task, "Count", lambda document: len(document.entities))
    with pytest.raises(UserError, match="build_target of count must return a string"):
        build_experiment(tiny_macros, AUXILIARY_TASKS=[count_task]).check_data()


@pytest.mark.parametrize("attention", ["shared", "full"])
def test_any_seqio_task_mixes_in_at_its_rate(attention, tiny_macros, tiny_backbone):
    vocabulary, name = load_vocabulary(tiny_backbone), f"with_pairs_{attention}"
    seqio.MixtureRegistry.add(name, [("quickstart", 4), (build_pair_task("pairs", vocabulary), 1)])
    experiment = build_experiment(tiny_macros, MIXTURE_OR_TASK_NAME=name, ATTENTION=attention)
    assert sum(target in PAIRS["targets"] for _, target in take_texts(experiment.mixture, 50)) == 10
    sequences = collections.Counter(
        vocabulary.decode(tokens[segments == segment].tolist())
        for batch in itertools.islice(build_training_batches(experiment), 10)
        for row in batch["inputs"]
        for tokens, segments in zip(row[0], row[2], strict=True)
        for segment in range(1, segments.max() + 1)
    )
    assert 36 <= sum(sequences[text] for text in PAIRS["inputs"]) <= 40


def test_a_task_with_another_vocabulary_is_refused(tiny_macros):
    seqio.MixtureRegistry.add(
        "bytes", [("quickstart", 1), (build_pair_task("b", seqio.ByteVocabulary()), 1)]
    )
    with pytest.raises(UserError, match="inputs of b do not use the model's vocabulary"):
        build_experiment(tiny_macros, MIXTURE_OR_TASK_NAME="bytes").check_data()


def test_a_small_rate_is_not_rounded_away(tiny_macros):
    experiment = build_experiment(
        tiny_macros, AUXILIARY_TASKS=["entity_typing"], AUXILIARY_RATIO=0.004
    )
    assert sum("Please type" in inputs for inputs, _ in take_texts(experiment.mixture, 502)) == 2


@pytest.mark.parametrize("avoid", [True, False])
def test_a_packed_rows_examples_avoid_the_mentions_of_carried_samples(avoid, tiny_macros):
    documents = [parse_markup(f"{'so ' * (n % 7) ** 2}[{100 + n}|A]") for n in range(16)]
    macros = {"MIXTURE_OR_TASK_NAME": register_ner("carried", documents), "AUXILIARY_TASKS": []}
    experiment = build_experiment(
        tiny_macros | macros, AVOID_OWN_EXAMPLES=avoid, EXAMPLES_PER_TYPE=3
    )
    decode, overlaps, sizes = experiment.files.vocabulary.decode, 0, set()
    for batch in itertools.islice(build_training_batches(experiment), 60):
        for prompts, targets in zip(batch["prompts"], batch["targets"], strict=True):
            examples, mentions = (
                {word for word in decode(x[0][x[0] > 1]).split() if word.isdigit()}
                for x in (prompts, targets)
            )
            overlaps += bool(examples & mentions)
            sizes.add(int(np.sum(targets[0] == 1)))
    assert max(sizes) > tiny_macros["SENTENCES_PER_ROW"]  # Some samples were carried over.
    assert bool(overlaps) != avoid


def test_the_validation_split_can_be_trained_on(tiny_macros):
    name = register_ner("both_splits", [parse_markup("[a|A]")], [parse_markup("[b|B]")])
    for is_trained, labels in ((False, ["A"]), (True, ["A", "B"])):
        experiment = build_experiment(
            tiny_macros, MIXTURE_OR_TASK_NAME=name, TRAIN_ON_VALIDATION=is_trained
        )
        assert experiment.schemas[name].labels == labels
        assert experiment.eval_split == (None if is_trained else "validation")


def test_a_module_is_imported_for_its_mixture(tiny_macros, tmp_path, monkeypatch):
    records = [parse_markup("[a|A]").to_record()]
    program = f"import twoiner_seqio; twoiner_seqio.register_ner('imported', {records})"
    (tmp_path / "own_mixture.py").write_text(program)
    monkeypatch.syspath_prepend(tmp_path)
    macros = tiny_macros | {"MIXTURE_OR_TASK_NAME": "imported"}
    assert build_experiment(macros, MIXTURE_OR_TASK_MODULE="own_mixture").schemas[
        "imported"
    ].labels == ["A"]
    with pytest.raises(UserError, match="cannot be imported"):
        build_experiment(macros, MIXTURE_OR_TASK_MODULE="no_such_module")
