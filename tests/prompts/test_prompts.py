"""Labels, sampling, templates, packing and scores."""

import collections
import itertools
import random

import pytest
from harness import QUICKSTART, build_template, parse_markup
from hypothesis import given
from hypothesis import strategies as st
from seqeval import metrics as seqeval

from twoiner_seqio.corpus.labels import verbalize_labels
from twoiner_seqio.corpus.readers.tokenized import build_tagged_document
from twoiner_seqio.corpus.reading import read_labelled
from twoiner_seqio.corpus.sampling import sample_held_out, sample_support
from twoiner_seqio.errors import UserError
from twoiner_seqio.prompts import twoiner
from twoiner_seqio.scoring.metrics import score_entities
from twoiner_seqio.tasks.twoiner.examples import ExampleSampler, get_default_examples_per_type
from twoiner_seqio.tokenization.annotated import AnnotatedWindow
from twoiner_seqio.tokenization.packing import Sample, fit_row_shape, pack_rows

SENTENCE = parse_markup("[Tom Hanks|ACTOR] in [Big|TITLE]")
EXAMPLES = (("Meg Ryan", "ACTOR"), ("Up", "TITLE"))


def test_labels_are_verbalized_naturally_in_one_order():
    assert list(
        verbalize_labels(["fromloc.city_name", "Restaurant_Name", "PER", "cellType"]).items()
    ) == [
        ("PER", "person"),
        ("Restaurant_Name", "restaurant name"),
        ("cellType", "cell type"),
        ("fromloc.city_name", "origin city name"),
    ]


def test_labels_with_one_name_are_both_named(t5_vocabulary):
    with pytest.raises(UserError, match=r"'Dish_Name' and 'dish-name'"):
        verbalize_labels(["Dish_Name", "dish-name"])
    assert (
        verbalize_labels(["Dish_Name", "dish-name"], {"dish-name": "meal"})["dish-name"] == "meal"
    )
    with pytest.raises(UserError, match=r"'人名' and '地名'"):
        build_template([parse_markup("[a|人名] [b|地名]")], t5_vocabulary)


def test_too_many_types_are_refused():
    with pytest.raises(UserError, match="limit is 500"):
        verbalize_labels(f"type {n}" for n in range(501))


@pytest.mark.parametrize(
    ("kind", "input_text", "target_text"),
    [
        (
            twoiner.MAIN,
            "Instruction: Please extract entities and their types from the Sentence, choose entity "
            "types from Alternatives based on the knowledge in Examples. Sentence: Tom Hanks in "
            "Big Alternatives: actor, title. Examples: Meg Ryan is an actor. Up is a title.",
            "Tom Hanks is an actor. Big is a title.",
        ),
        (
            twoiner.ENTITY_EXTRACTION,
            "Instruction: Please extract entities from the Sentence. Sentence: Tom Hanks in Big",
            "Tom Hanks is an entity word. Big is an entity word.",
        ),
        (
            twoiner.ENTITY_TYPING,
            "Instruction: Please type these entities according to the Sentence: Tom Hanks, Big. "
            "Sentence: Tom Hanks in Big Alternatives: actor, title.",
            "Tom Hanks is an actor. Big is a title.",
        ),
        (
            twoiner.TYPE_EXTRACTION,
            "Instruction: Please extract all entity types appeared in the Sentence. Sentence: "
            "Tom Hanks in Big",
            "actor type exists in the sentence. title type exists in the sentence.",
        ),
    ],
)
def test_tasks_use_the_papers_words(kind, input_text, target_text, t5_vocabulary):
    template = build_template([SENTENCE], t5_vocabulary, attention="full", agree_article=True)
    [window] = template.split_windows(SENTENCE)
    encoder_input = template.build_encoder_input(
        window, kind, EXAMPLES if kind == twoiner.MAIN else (), SENTENCE.entities
    )
    for part, text in (
        (encoder_input.segment, input_text),
        (template.build_target(AnnotatedWindow(window, SENTENCE.entities), kind), target_text),
    ):
        assert part.text.strip() == text
        assert part.tokens == (*t5_vocabulary.encode(text), 1)


def test_by_default_every_type_takes_the_same_article(t5_vocabulary):
    template = build_template([SENTENCE], t5_vocabulary)
    target = template.build_target(template.annotate_sentence(SENTENCE))
    assert target.text == " Tom Hanks is a actor. Big is a title."


def test_shared_prompt_holds_nothing_of_the_sentence(t5_vocabulary):
    template = build_template([SENTENCE], t5_vocabulary)
    encoder_input = template.build_encoder_input(
        template.split_windows(SENTENCE)[0], twoiner.ENTITY_TYPING, (), SENTENCE.entities
    )
    assert "Tom" not in encoder_input.prompt.text
    assert encoder_input.segment.text == " Tom Hanks in Big Entities: Tom Hanks, Big"


def test_support_set_is_seeded_and_has_k_mentions_of_each_type():
    documents = read_labelled(QUICKSTART / "train.jsonl")
    chosen = sample_support(documents, 3, seed=1)
    assert chosen == sample_support(documents, 3, seed=1) != sample_support(documents, 3, seed=2)
    support = [documents[position] for position in chosen]
    counts = collections.Counter(e.label for document in support for e in document.entities)
    assert len(counts) == 5 and min(counts.values()) >= 3 and len(support) < 15
    assert not {d.text for d in sample_held_out(documents, support, 99)} & {d.text for d in support}


def test_examples_are_equal_in_number_and_from_the_support_set():
    sampled = ExampleSampler([SENTENCE, parse_markup("[Up|TITLE]")], 2).sample(random.Random(0))
    assert sorted(sampled) == [
        ("Big", "TITLE"),
        ("Tom Hanks", "ACTOR"),
        ("Tom Hanks", "ACTOR"),
        ("Up", "TITLE"),
    ]
    assert [get_default_examples_per_type(types, 80) for types in (8, 12, 79, 144)] == [5, 5, 1, 1]


@given(
    st.lists(st.tuples(st.integers(1, 90), st.integers(1, 90)), min_size=1, max_size=40),
    st.integers(1, 12),
)
def test_packing_loses_no_sample(lengths, per_row):
    samples = [Sample(n % 2, [7] * 3, [n + 1] * a, [n + 1] * b) for n, (a, b) in enumerate(lengths)]
    shape = fit_row_shape([[sample] for sample in samples], per_row, 6)
    rows = list(pack_rows(samples, shape))
    for side, name in enumerate(("inputs", "targets")):
        counts = collections.Counter(
            token for row in rows for token in row[name][0].ravel() if token
        )
        assert counts == {n + 1: pair[side] for n, pair in enumerate(lengths)}


def test_rows_hold_their_quota_on_average_with_little_padding():
    rng = random.Random(0)
    sizes = [
        (int(rng.lognormvariate(2.7, 0.5)), int(rng.lognormvariate(2.9, 0.6))) for _ in range(160)
    ]
    samples = [Sample(0, [7], [1] * a, [1] * b) for a, b in sizes]
    shape = fit_row_shape([[sample] for sample in samples], 32, 1)
    stream = itertools.chain.from_iterable(rng.sample(samples, 160) for _ in itertools.count())
    rows = list(itertools.islice(pack_rows(stream, shape), 200))
    assert sum(row["inputs"][2].max(-1).sum() for row in rows) > 0.98 * 200 * 32
    for name in ("inputs", "targets"):
        assert sum(row[name][0].mean() for row in rows) > 0.88 * 200


@given(
    st.lists(
        st.lists(
            st.tuples(*[st.sampled_from(["O", "B-X", "I-X", "E-X", "S-X", "B-Y", "I-Y"])] * 2),
            min_size=1,
        ),
        min_size=1,
    )
)
def test_scores_equal_seqevals(sentences):
    gold, predicted = (
        [[pair[side] for pair in sentence] for sentence in sentences] for side in (0, 1)
    )
    entities = (
        [build_tagged_document(["w"] * len(tags), tags).entities for tags in side]
        for side in (gold, predicted)
    )
    scores = score_entities(zip(*entities, strict=True))
    for name in ("f1", "precision", "recall"):
        assert scores[name] == pytest.approx(
            100 * getattr(seqeval, f"{name}_score")(gold, predicted, zero_division=0)
        )


def test_span_f1_ignores_types():
    scores = score_entities(
        [(SENTENCE.entities, parse_markup("[Tom Hanks|TITLE] in [Big|TITLE]").entities)]
    )
    assert (scores["f1"], scores["span_f1"], scores["recall/ACTOR"], scores["precision/TITLE"]) == (
        50,
        100,
        0,
        50,
    )
