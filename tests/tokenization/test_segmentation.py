"""Sentence and line boundaries, bridging windows, and symbols at a mention's edges."""

import textwrap

import pytest
from harness import build_template, parse_markup
from hypothesis import given
from hypothesis import strategies as st

from twoiner_seqio import Document, Entity
from twoiner_seqio.corpus.edge_symbols import find_edge_symbols, trim_edge_symbols
from twoiner_seqio.inference.postprocessing import build_entities
from twoiner_seqio.tokenization.annotated import (
    annotate_windows,
    extract_sentence,
)

SENTENCES = [
    "Greta Holm takes the night train to Prague",
    "Sam Okafor has signed the contract in Boston",
    "Julia Weber will open the Helsinki office",
    "Raj Mehta is moving to San Diego in June",
]


@pytest.fixture(scope="module")
def template(t5_vocabulary):
    return build_template([parse_markup("[a|City] [b|Date]")], t5_vocabulary, window_tokens=63)


def split_texts(text, template):
    return [w.text for w in template.split_windows(Document(text)) if not w.is_bridge]


@pytest.mark.parametrize(
    ("form", "separator"),
    [("{}.", " "), ("{}", "\n"), ("{}", "\r\n"), ("- {}.", "\n"), ("• {}", "\n"), ("{}", "\n\n")],
)
@pytest.mark.parametrize("case", [str, str.lower, str.upper])
def test_each_sentence_or_list_item_is_a_window(form, separator, case, template):
    items = [case(form.format(sentence)) for sentence in SENTENCES]
    assert split_texts(separator.join(items), template) == items


def test_sentences_inside_quotation_marks_are_split(template):
    assert split_texts('He said: "Go to Oslo. Wait there." (She did. It rained.)', template) == [
        'He said: "Go to Oslo.',
        'Wait there."',
        "(She did.",
        "It rained.)",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "Meet Dr. Greta Holm on Mar. 12 in St. Louis.",
        "We signed with Yahoo! Japan on Tues. 3 May.",
        "the p value for E . coli is 0 . 05 .",
    ],
)
def test_abbreviations_end_no_sentence(text, template):
    assert split_texts(
        f"It rained all day. {text}".replace("day. the", "day.\n\nthe"), template
    ) == [
        "It rained all day.",
        text,
    ]


def test_short_lines_are_apart(template):
    windows = template.split_windows(Document("Greta Holm\nNorland Freight\nPrague"))
    assert [window.text for window in windows] == ["Greta Holm", "Norland Freight", "Prague"]


@pytest.mark.parametrize("case", [str, str.lower])
@pytest.mark.parametrize("width", [32, 45, 60, 72, 80])
def test_wrapping_changes_no_window(width, case, template):
    text = case(". ".join(SENTENCES * 2) + ".")
    wrapped = split_texts(textwrap.fill(text, width), template)
    assert [window.replace("\n", " ") for window in wrapped] == split_texts(text, template)


@pytest.mark.parametrize(
    "text",
    [
        "We drove to [Sault Ste. Marie|City] and stayed there.",
        "They recorded it for [Wham! Records|City] last year.",
        "we drove to [sault ste. marie|City] and stayed there.",
        "Meet [Greta\nHolm|City] in it.",
        "The parts were ordered by our colleague [Greta\nHolm|City] from the office",
    ],
)
def test_a_name_across_a_doubtful_boundary_is_within_a_window_that_outputs_it(text, template):
    document = parse_markup(text)
    sentences = annotate_windows(template.split_windows(document), document.entities)
    found = [e for window, entities in sentences for e in entities if window.outputs(e)]
    assert found == list(document.entities)


@pytest.mark.parametrize(("score", "expected"), [(0.6, ["Ste. Marie"]), (0.4, ["Ste", "Marie"])])
def test_a_confident_bridging_window_wins(score, expected, template):
    text = "In Ste. Marie now."
    windows = template.split_windows(Document(text))
    assert [window.text for window in windows] == ["In Ste.", "Marie now.", text]
    predictions = [
        ("", {"labels": [0], "spans": [[span]], "span_scores": [span_score]})
        for span, span_score in (((1, 1), 0.9), ((0, 0), 0.9), ((1, 3), score))
    ]
    assert [e.mention(text) for e in build_entities(windows, predictions, template, 0)] == expected


@pytest.mark.parametrize(
    ("mention", "expected"),
    [
        ("🎉Greta Holm🎉", "Greta Holm"),
        ("Prague🇨🇿 👩‍🚀", "Prague"),
        ("{Prague}", "Prague"),
        ("[(Prague)]❤️", "Prague"),
        ("(Prague", "Prague"),
        ("Prague)", "Prague"),
        ("Prague (", "Prague"),
        ("Paris (Texas))", "Paris (Texas)"),
        *((kept, kept) for kept in ("Paris (Texas)", "(2R)-ol(a)", "Acme®", "$45", "C++", "🎉")),
    ],
)
def test_emoji_and_stray_brackets_are_trimmed_unless_labels_have_them(mention, expected):
    text, entity = f"in {mention} now", Entity(((3, 3 + len(mention)),), "A")
    assert trim_edge_symbols(entity, text, ()).mention(text) == expected
    assert bool(find_edge_symbols([mention])) == (mention != expected)
    assert trim_edge_symbols(entity, text, ("bracket", "emoji")) == entity


def test_a_word_after_an_emoji_has_its_usual_tokens(template):
    [touching], [apart] = (template.split_windows(Document(t)) for t in ("🎉Prague", "🎉 Prague"))
    assert touching.tokens == apart.tokens


@given(st.text(st.sampled_from("ab Z.!,\n\r1é\u0301\u200b東。🙂\ud800\"'(-"), max_size=200))
def test_a_window_is_rebuilt_from_its_own_text(template, text):
    for sentence in annotate_windows(template.split_windows(Document(text)), ()):
        rebuilt = template.annotate_sentence(extract_sentence(sentence))
        assert list(rebuilt.window.pieces) == list(sentence.window.pieces)
