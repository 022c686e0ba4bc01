"""Which sentences a model reads in lower case."""

import pytest
from harness import build_template, parse_markup

from twoiner_seqio.corpus.documents import Document
from twoiner_seqio.corpus.letter_case import choose_case_folding


@pytest.mark.parametrize(
    ("training_text", "text", "expected"),
    [
        ("Ann flies to Oslo", "NORA FLIES TO OSLO.", "nora flies to oslo."),
        ("Ann flies to Oslo", "IBM AND NATO", "IBM AND NATO"),
        ("Ann flies to Oslo", "Nora joins NATO in May", "Nora joins NATO in May"),
        ("ann flies to oslo", "Nora joins NATO", "nora joins nato"),
        ("ANN FLIES", "Nora joins NATO", "nora joins nato"),
    ],
)
def test_tokens_are_folded_and_offsets_are_kept(training_text, text, expected, t5_vocabulary):
    case_folding = choose_case_folding([training_text])
    template = build_template([parse_markup("[a|A]")], t5_vocabulary, case_folding=case_folding)
    [window] = template.split_windows(Document(text))
    assert (t5_vocabulary.decode(window.tokens), window.text) == (expected, text)
    assert template.annotate_sentence(Document(text)).window == window
