"""WebAnno TSV 3: layers, stacked spans, subtokens, and spans across sentences."""

import pytest
from harness import parse_markup

from twoiner_seqio import UserError
from twoiner_seqio.corpus.reading import ReadOptions, read_labelled, read_texts, read_valid_records

CUSTOM_LAYER = "webanno.custom.Term|kind"
ENTITY_LAYER = "de.tudarmstadt.ukp.dkpro.core.api.ner.type.NamedEntity|value"
LEMMA_LAYER = "de.tudarmstadt.ukp.dkpro.core.api.segmentation.type.Lemma|value"


def format_file(layers, *lines):
    """A space in a token's row stands for a tab."""
    rows = [line if line.startswith("#") else line.replace(" ", "\t") for line in lines]
    return "\n".join(["#FORMAT=WebAnno TSV 3.3", *(f"#T_SP={n}" for n in layers), "", *rows])


def test_stacked_escaped_and_subtoken_spans(write_file):
    content = format_file(
        [CUSTOM_LAYER],
        "#Text=🙂 Oslo-based Ann",
        "1-1 0-2 🙂 _",
        "1-2 3-13 Oslo-based A\\_B[1]",
        "1-2.1 3-7 Oslo LOC",
        "1-3 14-17 Ann A\\_B[1]|PER[2]",
    )
    [document] = read_labelled(write_file("a.tsv", content))
    assert document.mentions == ["Oslo", "Oslo-based Ann", "Ann"]
    assert [entity.label for entity in document.entities] == ["LOC", "A_B", "PER"]


def test_a_span_across_sentences_joins_them(write_file):
    content = format_file(
        [CUSTOM_LAYER],
        *("#Text=In St.", "1-1 0-2 In _", "1-2 3-6 St. LOC[1]", ""),
        *("#Text=Louis", "2-1 7-12 Louis LOC[1]", ""),
        *("#Text=Bye", "3-1 13-16 Bye _"),
    )
    expected = [parse_markup("In [St. Louis|LOC]"), parse_markup("Bye")]
    assert read_labelled(write_file("a.tsv", content)) == expected


def test_a_layer_without_features_is_its_own_label(write_file):
    content = format_file(["webanno.custom.Drug|"], "#Text=Zyx", "1-1 0-3 Zyx *")
    assert read_labelled(write_file("a.tsv", content)) == [parse_markup("[Zyx|Drug]")]


@pytest.mark.parametrize(
    ("layers", "cells"), [([], ""), ([LEMMA_LAYER], "ann"), ([ENTITY_LAYER], "_")]
)
def test_a_document_without_entities_is_unlabelled(layers, cells, write_file):
    path = write_file("a.tsv", format_file(layers, "#Text=Ann", f"1-1 0-3 Ann {cells}"))
    assert [record.labelled for record in read_valid_records(path)] == [False]


def test_spans_in_another_layer_are_not_negatives(write_file):
    content = format_file([ENTITY_LAYER, CUSTOM_LAYER], "#Text=Ann", "1-1 0-3 Ann _ PER")
    path = write_file("a.tsv", content)
    with pytest.raises(UserError, match=r"Term\.kind.*--label-column"):
        read_labelled(path)
    assert read_labelled(path, ReadOptions(label_column="Term.kind")) == [parse_markup("[Ann|PER]")]
    assert read_texts(path) == [parse_markup("Ann")]


def test_offsets_must_match_their_tokens(write_file):
    content = format_file([CUSTOM_LAYER], "#Text=So Ann left", "1-1 0-2 So _", "1-2 4-7 Ann PER")
    with pytest.raises(UserError, match=r"tsv:4: .*'nn ' in the text, but 'Ann'"):
        read_labelled(write_file("a.tsv", content))
