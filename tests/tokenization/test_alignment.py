"""From entities to a target and back, through the grammar and through text."""

import itertools
import random

import numpy as np
import pytest
from harness import build_template, parse_markup
from hypothesis import given
from hypothesis import strategies as st
from round_trips import follow_grammar, get_allowed_tokens, round_trip

from twoiner_seqio.corpus.documents import Document, Entity, SpanConstraints
from twoiner_seqio.corpus.reading import read_labelled
from twoiner_seqio.corpus.segmentation import find_words
from twoiner_seqio.errors import UserError
from twoiner_seqio.prompts.parsing import parse_as_paper, parse_clauses, parse_entities
from twoiner_seqio.scoring.metrics import score_entities
from twoiner_seqio.tokenization.annotated import AnnotatedWindow
from twoiner_seqio.tokenization.coverage import check_vocabulary_coverage
from twoiner_seqio.tokenization.vocabulary import EOS

both_routes = pytest.mark.parametrize("route", ["grammar", "text"])


@both_routes
@pytest.mark.parametrize(
    "text",
    [
        "The [U.S.|location] team met in [St. Louis|city_name].",
        "from [boston|fromloc.city_name] to [denver|toloc.city_name]",
        "play [life is a dream|title] now",
        "[Łódź|city], [São Paulo|city], [naïve|word], [{id}|code], [a<b|code] and [~5|number]",
        "the [ﬁnal\xa0cut|title]\tby [Rene\u0301e|person] 🎬 [👩‍🚀|emoji]\r\nin [Oslo|city]",
        "a party with [art|topic]",
        "[Acme Europe|company] is owned by [Acme|company]",
        "[Lena|person] met [Omar|person], then [Lena|person] left.",
        'See [Paris|city], ("[Rome|city]") or [Bonn|city]/[Köln|city].',
        "[Anna|person]'s [0.4mg|dose] of [IL-2|drug]",
        "nothing here",
        "",
    ],
)
def test_perfect_target_gives_the_same_offsets(text, route, t5_vocabulary):
    document = parse_markup(text)
    assert (
        round_trip(document, build_template([document], t5_vocabulary), route) == document.entities
    )


@both_routes
def test_nested_mention_is_told_from_its_repeat(route, t5_vocabulary):
    words = ["IL-2", "gene", "and", "IL-2"]
    inner = Document.from_words(words, [([0, 1], "DNA"), ([0], "protein")])
    later = Document.from_words(words, [([0, 1], "DNA"), ([3], "protein")])
    template = build_template([inner, later], t5_vocabulary)
    assert round_trip(inner, template, route) == inner.entities
    assert round_trip(later, template, route) == later.entities


@both_routes
def test_discontinuous_mention_has_fragments(route, t5_vocabulary):
    words = ["pain", "in", "arms", "and", "legs"]
    document = Document.from_words(words, [([0, 1, 2], "ADR"), ([0, 1, 4], "ADR")])
    broken, _ = round_trip(document, build_template([document], t5_vocabulary), route)
    assert broken.to_record(document.text)["fragments"] == [
        {"start": 0, "end": 7, "text": "pain in"},
        {"start": 17, "end": 21, "text": "legs"},
    ]


@both_routes
@pytest.mark.parametrize("sentence", ["We walked all day. ", "and so on "])
def test_long_document_keeps_every_entity(sentence, route, t5_vocabulary):
    parts = (f"{sentence * 9}[Hotel No{n}|place] was full " for n in range(150))
    document = parse_markup("".join(parts) + "in [Zagreb|place]")
    template = build_template([document], t5_vocabulary, window_tokens=63)
    assert len(document.text.split()) > 4500
    assert max(len(window.tokens) for window in template.split_windows(document)) <= 64
    assert round_trip(document, template, route) == document.entities


@pytest.mark.parametrize(
    ("file", "floor"),
    [
        ("mit_movie/engtest.bio", 99.5),
        ("mit_restaurant/restauranttest.bio", 99.5),
        ("atis/atis.test.w-intent.iob", 99.5),
        ("conll2003/eng.testb", 99.5),
        ("genia/test.json", 97),
        ("cadec/test.json", 97),
    ],
)
@both_routes
def test_perfect_predictions_on_benchmarks(file, floor, route, shared_data, t5_vocabulary):
    documents = read_labelled(shared_data / file)
    template = build_template(documents, t5_vocabulary)
    f1 = score_entities((d.entities, round_trip(d, template, route)) for d in documents)["f1"]
    print(f"{file} {route} {f1:.2f}")
    assert f1 >= floor


def test_invalid_clauses_are_dropped_alone(t5_vocabulary):
    document = parse_markup("[Lena|person] saw [Oslo|city] at a party")
    template = build_template([document], t5_vocabulary)
    prediction = (
        "art is a city. party is a colour. Oslo is a city. Bob is a person. Lena is a person."
    )
    assert sorted(
        parse_entities(prediction, template.split_windows(document)[0], template)
    ) == list(document.entities)


def test_the_papers_parser_splits_at_every_dot():
    label_names, prediction = (
        {"LOC": "location"},
        "U.S. is a location. Oslo is a location. Rome is a location.",
    )
    assert parse_as_paper(prediction, "U.S. or Oslo", label_names) == [("Oslo", "LOC")]
    assert [mention for mention, _ in parse_clauses(prediction, label_names)] == [
        "U.S.",
        "Oslo",
        "Rome",
    ]


def test_out_of_vocabulary_text_names_a_multilingual_backbone(t5_vocabulary):
    document = parse_markup("[東京|city]に行きました。")
    with pytest.raises(UserError, match="mt5"):
        check_vocabulary_coverage(build_template([document], t5_vocabulary).split_windows(document))


def test_document_past_the_limit_is_refused(t5_vocabulary):
    with pytest.raises(UserError, match="limit is 5,000,000"):
        build_template([], t5_vocabulary).split_windows(Document("a " * 2_500_001))


@given(
    text=st.text(st.sampled_from("ab Z.,\n1é\u0301\u200b東🙂\ud800"), max_size=400),
    limit=st.integers(8, 40),
)
def test_windows_cover_any_text(text, limit, t5_vocabulary):
    windows = build_template([], t5_vocabulary, window_tokens=limit).split_windows(Document(text))
    windows = [window for window in windows if not window.is_bridge]
    output_spans = [window.output_span for window in windows]
    assert (output_spans[0][0], output_spans[-1][1]) == (0, len(text))
    assert all(a[1] == b[0] for a, b in itertools.pairwise(output_spans))
    output_words = [
        word for w in windows for word in w.words if w.output_span[0] <= word[0] < w.output_span[1]
    ]
    assert output_words == find_words(text)


@given(data=st.data(), count=st.integers(1, 60))
def test_training_windows_hold_each_entity_whole(data, count, t5_vocabulary):
    edges = sorted(data.draw(st.sets(st.integers(0, count))))
    mentions = [(range(a, b), "thing") for a, b in zip(edges[::2], edges[1::2], strict=False)]
    document = Document.from_words(["Word."] * count, mentions)
    windows = build_template([], t5_vocabulary, window_tokens=12).split_windows(
        document, keep_entities=True
    )
    assert {e for window in windows for e in window.select(document.entities)} == set(
        document.entities
    )


@given(
    prediction=st.text(st.sampled_from("ab .⁇"), max_size=12),
    text=st.text(st.sampled_from("ab .東"), max_size=20),
)
def test_parser_returns_only_whole_words(prediction, text, t5_vocabulary):
    template = build_template([], t5_vocabulary)
    window = template.split_windows(Document(text))[0]
    entities = parse_entities(f"{prediction} is a thing. a is a thing.", window, template)
    assert window.select(entities) == sorted(entities, key=lambda entity: entity.end)


@pytest.mark.parametrize(
    "constraints", [SpanConstraints(), SpanConstraints(True, 1), SpanConstraints(True, 3)]
)
def test_whatever_the_grammar_allows_parses_to_the_same_entities(constraints, t5_vocabulary):
    """Random walks on the automaton, checked by the text parser, which shares no code with it."""
    rng = random.Random(0)
    template = build_template(
        [parse_markup("[a|title] [b|title_song]")], t5_vocabulary, constraints=constraints
    )
    for _ in range(25):
        text = " ".join(rng.choices(["life", "is", "a", "dream", "(Acme)", "Zyxwv"], k=5))
        [window] = template.split_windows(Document(text))
        tokens = []
        while EOS not in tokens:
            tokens.append(rng.choice(get_allowed_tokens(tokens, window, template)))
        entities = follow_grammar(tokens, window, template)[1]
        assert len(set(entities)) == len(entities)
        assert template.build_target(AnnotatedWindow(window, entities)).tokens == tuple(tokens)
        if constraints.max_fragments == 1:
            assert parse_entities(t5_vocabulary.decode(tokens), window, template) == entities


def test_grammar_refuses_part_words_unknown_types_and_early_ends(t5_vocabulary):
    document = parse_markup("[Zyxwv|city] party")
    template = build_template([document], t5_vocabulary)
    [window] = template.split_windows(document)
    word, label_suffix = window.pieces[0], template.label_suffixes["city"].tokens
    assert np.all(follow_grammar((*word, *label_suffix, EOS), window, template)[0])
    for wrong in (
        (*word[:-1], *label_suffix),
        (*word, EOS),
        (*word, *t5_vocabulary.encode("is a dog.")),
        (*word, *label_suffix, *word),
    ):
        assert not np.all(follow_grammar(wrong, window, template)[0])


def test_entity_inside_a_word_is_learnt_as_the_word(t5_vocabulary):
    [window] = build_template([], t5_vocabulary).split_windows(Document("take 50mg"))
    assert window.select([Entity(((5, 7),), "dose")]) == [Entity(((5, 9),), "dose")]
