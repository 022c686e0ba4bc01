"""MetaNER's episodes, as text and as SeqIO tasks."""

import collections
import itertools
import json
import random
import re

import gin
import numpy as np
import pytest
import seqio
from harness import QUICKSTART, ROOT, TINY_CORPORA, build_experiment, build_settings, parse_markup

from twoiner_seqio import UserError, register_metaner
from twoiner_seqio.config.macros import read_settings
from twoiner_seqio.config.settings import MetaNerSettings
from twoiner_seqio.corpus.documents import Document, SpanConstraints
from twoiner_seqio.corpus.reading import read_labelled
from twoiner_seqio.engine.experiments.factory import open_experiment
from twoiner_seqio.engine.training import build_training_batches
from twoiner_seqio.prompts.metaner import MetaNerTemplate
from twoiner_seqio.prompts.schema import Schema
from twoiner_seqio.tasks.datasets.benchmarks import BENCHMARKS
from twoiner_seqio.tasks.datasets.pretraining import CORPORA
from twoiner_seqio.tasks.metaner.converter import group_episodes
from twoiner_seqio.tasks.metaner.episodes import EpisodeSampler, LabelledCorpus
from twoiner_seqio.tasks.metaner.pseudo_episodes import (
    sample_pseudo_in_context,
    sample_pseudo_zero_shot,
)
from twoiner_seqio.tasks.metaner.query_episodes import FragmentIndex
from twoiner_seqio.tokenization.annotated import split_annotated_windows

SENTENCES = [d for name in ("train", "test") for d in read_labelled(QUICKSTART / f"{name}.jsonl")]
CORPUS = LabelledCorpus(
    SENTENCES, {e.label: e.label.lower() for d in SENTENCES for e in d.entities}
)
TEXTS = [sentence.text for sentence in SENTENCES]


def build_samplers(vocabulary, count=60, **config):
    return (
        EpisodeSampler(MetaNerSettings(**config), vocabulary, 8, random.Random(n))
        for n in range(count)
    )


def mentions(annotated):
    return [(e.mention(annotated.window.document_text), e.label) for e in annotated.entities]


def gold(text, labels):
    document = SENTENCES[TEXTS.index(text)]
    return [(e.mention(text), e.label) for e in document.entities if e.label in labels]


@pytest.mark.parametrize("attention", ["shared", "full"])
def test_the_prompt_is_types_then_demonstrations_then_the_query(attention, t5_vocabulary):
    demonstrated, empty, query = (
        split_annotated_windows(parse_markup(text), t5_vocabulary)[0]
        for text in ("[Ana|PER] left the [U.S.|LOC]", "Nothing here", "To [Rome|LOC]")
    )
    schema = Schema({"PER": "person", "LOC": "type 7"}, (), attention, SpanConstraints(), 127)
    template = MetaNerTemplate(schema, t5_vocabulary, [demonstrated, empty])
    encoder_input = template.build_encoder_input(query.window)
    demonstrations = (
        "Text: Ana left the U.S. Entities: Ana is person. U.S. is type 7. "
        "Text: Nothing here Entities:"
    )
    expected = f"Target types: person; type 7. {demonstrations} Text: To Rome"
    tokens = encoder_input.prompt.tokens + encoder_input.segment.tokens
    assert t5_vocabulary.decode(tokens) == expected
    assert t5_vocabulary.decode(tokens[slice(*template.demonstration_span)]) == demonstrations
    assert encoder_input.segment.text.strip() == ("To Rome" if attention == "shared" else expected)
    assert template.build_target(query).text == " Rome is type 7."


def test_queries_are_new_and_target_only_for_demonstrated_types(t5_vocabulary):
    undemonstrated = negatives = 0
    for sampler in build_samplers(t5_vocabulary, demonstrations=2, prompt_tokens=128):
        template, queries = sampler.sample_in_context(CORPUS, 0.8)
        demonstrated = template.demonstrations
        labels = {label for annotated in demonstrated for label in annotated.labels}
        assert 1 <= len(demonstrated) <= 2 and len(template.prefix.tokens) <= 128
        assert all(
            mentions(i) == gold(i.window.text, template.label_suffixes) for i in demonstrated
        )
        assert all(mentions(query) == gold(query.window.text, labels) for query in queries)
        assert len({i.window.text for i in (*demonstrated, *queries)}) == len(demonstrated) + 8
        undemonstrated += labels < set(template.label_suffixes)
        negatives += sum(not query.entities for query in queries)
    assert undemonstrated and negatives


@pytest.mark.parametrize("fraction", [0.0, 0.8, 1.0])
def test_types_are_anonymised_one_by_one(fraction, t5_vocabulary):
    hidden = []
    for sampler in build_samplers(t5_vocabulary):
        label_names = sampler.sample_in_context(CORPUS, fraction).template.schema.label_names
        assert len(set(label_names.values())) == len(label_names)
        assert all(re.fullmatch(rf"type \d+|{n.lower()}", w) for n, w in label_names.items())
        hidden += [label_name.startswith("type") for label_name in label_names.values()]
    assert np.mean(hidden) == pytest.approx(fraction, abs=0.08 * (0 < fraction < 1))


def test_plain_episodes_have_real_names_and_no_demonstrations(t5_vocabulary):
    for sampler in build_samplers(t5_vocabulary, 20, positive_query_share=1.0):
        template, queries = sampler.sample_zero_shot(CORPUS)
        assert not template.demonstrations
        assert template.schema.label_names.items() <= CORPUS.label_names.items()
        assert all(
            mentions(q) == gold(q.window.text, template.label_suffixes) != [] for q in queries
        )


def test_exhaustive_episodes_leave_few_entities_unlabelled(t5_vocabulary):
    def unlabelled(exhaustive):
        episodes = [
            w.sample_in_context(CORPUS, 0, exhaustive=exhaustive)
            for w in build_samplers(t5_vocabulary)
        ]
        queries = [query for _, queries in episodes for query in queries]
        return sum(len(gold(q.window.text, CORPUS.label_names)) - len(q.entities) for q in queries)

    assert unlabelled(True) < unlabelled(False) / 2


def test_query_episodes_are_fragments_with_real_and_synthetic_types(t5_vocabulary):
    rng = random.Random(0)
    things = [f"{a}{b}" for a in ("red", "old", "big", "wet") for b in "bdgkmnpt"]
    texts = [
        f"So, [Ana{n % 30}|PER] sold the {a} {b} for a {c}, [Oslo|LOC] said."
        for n in range(200)
        for a, b, c in [rng.sample(things, 3)]
    ]
    fragments, made_up = (
        FragmentIndex(
            LabelledCorpus([*map(parse_markup, texts)], {"PER": "person", "LOC": "place"})
        ),
        0,
    )
    for sampler in build_samplers(t5_vocabulary, 30, demonstrations=12):
        template, queries = fragments.sample_episode(sampler)
        if "," in queries[0].window.text:  # Only LOC was sampled, and its fragments are too short.
            continue
        demonstrated = {
            label for annotated in template.demonstrations for label in annotated.labels
        }
        assert not {q.window.text for q in queries} & {
            d.window.text for d in template.demonstrations
        }
        for query in queries:
            name, *rest = query.window.text.split()
            assert len(rest) == 7 and query.labels <= demonstrated
            assert ((name, "PER") in mentions(query)) == ("PER" in demonstrated)
            assert not SpanConstraints.of([Document("", tuple(query.entities))]).overlapping
            made_up += len(query.labels - {"PER"})
    assert made_up > 100


def test_fragments_and_lower_case_keep_entities_whole(t5_vocabulary):
    known = {(e.mention(d.text).lower(), e.label) for d in SENTENCES for e in d.entities}
    shortened = 0
    for sampler in build_samplers(t5_vocabulary, 20, fragment_share=1.0, lowercase_share=1.0):
        template, queries = sampler.sample_zero_shot(CORPUS)
        for query in queries:
            window = query.window
            source = next(d for d in SENTENCES if d.text.lower() == window.document_text)
            touched = [e for e in source.entities if window.positions(e)]
            assert query.entities == [e for e in touched if e.label in template.label_suffixes]
            assert set(mentions(query)) <= known
            shortened += window.text != window.document_text
    assert shortened > 80


def test_pseudo_episodes_hide_an_ngram_and_ask_for_it(t5_vocabulary):
    actual = 0
    for sampler in build_samplers(t5_vocabulary, 20):
        template, queries = sample_pseudo_in_context(TEXTS, sampler)
        assert all(
            label_name.startswith("type ") for label_name in template.schema.label_names.values()
        )
        for demonstrated in template.demonstrations:
            text = demonstrated.window.text
            for mask, ngram in mentions(demonstrated):
                assert re.fullmatch(r"mask\d+", mask)
                assert not re.search(rf"\b{ngram}\b", text.lower())
        for query in queries:
            assert query.window.text in TEXTS
            assert all(mention.lower() == ngram for mention, ngram in mentions(query))
            actual += len(query.entities)

        template, queries = sample_pseudo_zero_shot(TEXTS, sampler)
        assert all(label == label_name for label, label_name in template.schema.label_names.items())
        assert all(m.startswith("mask") for query in queries for m, _ in mentions(query))
    assert actual > 40


def test_a_corpus_is_a_negative_only_for_its_own_types(metaner_macros):
    corpora = [
        lambda: [parse_markup(f"[Ana|person] saw Rome {n}") for n in range(9)],
        lambda: [parse_markup(f"Omar likes [Oslo|city] {n}") for n in range(9)],
    ]
    name = register_metaner("apart", corpora)
    macros = {"MIXTURE_OR_TASK_NAME": name, "ANONYMIZED_SHARE": 0.0}
    data = build_experiment(metaner_macros | macros).data
    seen = set()
    for kind, seed in itertools.product(("in_context", "plain"), range(20)):
        template, queries = data.sample_episode(kind, seed)
        seen |= {(*template.label_suffixes, query.window.text[:3]) for query in queries}
    assert seen == {("person", "Ana"), ("city", "Oma")}


@pytest.mark.parametrize("texts", [["x"], ["a b", "c d"], ["go go go"] * 9, ["word " * 300] * 3])
def test_the_least_text_gives_episodes(texts, metaner_macros, tmp_path):
    (tmp_path / "plain.txt").write_text("\n".join(texts))
    name = register_metaner(
        "least", [lambda: [parse_markup("[a|A]"), Document("b")]], [tmp_path / "plain.txt"]
    )
    experiment = build_experiment(metaner_macros, MIXTURE_OR_TASK_NAME=name)
    for task, seed in itertools.product(experiment.task_rates, range(5)):
        assert len(experiment.data.sample_episode(task.kind, seed).queries) == 2


def test_the_mixture_takes_whole_episodes_in_the_authors_ratio(metaner_macros):
    experiment = build_experiment(metaner_macros)
    examples = experiment.mixture.get_dataset(None, "train", seed=1).take(2 * 30)
    kinds = collections.Counter()
    for episode in group_episodes(examples.as_numpy_iterator()):
        assert len(episode.queries) == 2 and episode.queries[0].prompt == episode.queries[1].prompt
        start, end = episode.demonstration_span
        kinds[
            "lessons" if episode.surrogate_examples else "pseudo" if start < end else "plain"
        ] += 1
    assert kinds == {"lessons": 12, "plain": 15, "pseudo": 3}


@pytest.mark.parametrize("attention", ["shared", "full"])
def test_rows_follow_the_seed_and_ask_for_the_meta_loss_when_due(attention, metaner_macros):
    settings = build_settings(metaner_macros, ATTENTION=attention, WARMUP_STEPS=4)
    experiment = open_experiment(settings)
    batches = list(itertools.islice(build_training_batches(experiment), 10))
    asking = np.argwhere([batch["student_indices"].any(-1) for batch in batches])
    assert asking.tolist() == [[5, 0], [7, 0], [9, 0]]
    np.testing.assert_equal(next(build_training_batches(experiment, 7)), batches[7])
    row = {name: feature[0] for name, feature in batches[7].items()}

    def tokens(*names):
        return np.concatenate([row[name][0].ravel() for name in names if name in row])

    indices, teacher = row["student_indices"], tokens("surrogate_prompts", "teacher_inputs")
    np.testing.assert_equal(np.append(0, tokens("prompts", "inputs"))[indices], teacher)


def test_a_standard_converter_reads_the_tasks(tiny_backbone):
    gin.parse_config(f"INITIAL_CHECKPOINT_PATH = '{tiny_backbone}'")
    name, converter = register_metaner("for_stock", TINY_CORPORA), seqio.EncDecFeatureConverter()
    rows = seqio.get_dataset(name, {"inputs": 640, "targets": 128}, converter, seed=1)
    assert next(rows.as_numpy_iterator())["encoder_input_tokens"].any()
    with pytest.raises(UserError, match="needs 640"):
        seqio.get_dataset(name, {"inputs": 512, "targets": 128}, converter)


@pytest.mark.parametrize(
    ("macros", "message"),
    [
        ({"EPISODE_RATES": {"plain": 0}}, "no task a rate"),
        ({"EPISODE_RATES": {"plane": 1}}, "EPISODE_RATES"),
        ({"LABEL_WORDS": {"Persno": "human"}}, "Person"),
        ({"MIXTURE_OR_TASK_NAME": "metaner"}, "pretrain/fewnerd/dev.txt"),
    ],
)
def test_invalid_settings_are_explained(macros, message, metaner_macros, monkeypatch):
    monkeypatch.delenv("TWOINER_DATA_DIR", raising=False)
    with pytest.raises(UserError, match=message):
        build_experiment(metaner_macros | macros).check_data()


def test_the_overlay_holds_the_papers_scale():
    gin.parse_config_files_and_bindings(
        [ROOT / "gin/metaner.gin", ROOT / "gin/metaner_paper.gin"], [], False
    )
    settings, authors = read_settings(), MetaNerSettings()
    assert (settings.train_steps, settings.batch_size, settings.attention) == (500_000, 8, "full")
    for name in MetaNerSettings.model_fields.keys() - {"attention", "label_words"}:
        assert getattr(settings, name) == getattr(authors, name)


def test_no_benchmark_sentence_enters_pretraining(shared_data):
    def squashed(text):
        return "".join(text.lower().split())

    pretraining = {squashed(document.text) for corpus in CORPORA for document in corpus()}
    files = [shared_data / n / file for n, b in BENCHMARKS.items() for file in b.files.values()]
    for pattern in ("wnut17/*", "ncbi_disease/conll/*", "sec_filings/*"):
        files += shared_data.glob(pattern)
    texts = [document.text for file in files for document in read_labelled(file)]
    for file in shared_data.glob("metaner_episodes/*/**/t*.json"):
        texts += ["".join(json.loads(line)["tokens"]) for line in file.read_text().splitlines()]
    assert len(pretraining) > 45_000 and len(texts) > 60_000
    assert not pretraining.intersection(map(squashed, texts))
