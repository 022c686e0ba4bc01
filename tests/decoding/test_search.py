"""The cached search, against one that reruns the whole masked network for every token."""

import functools
import itertools

import jax
import numpy as np
import pytest
import scipy.special
from harness import QUICKSTART, build_template
from round_trips import get_allowed_tokens

from twoiner_seqio.checkpoints.loading import load_config, load_params
from twoiner_seqio.checkpoints.locating import find_model
from twoiner_seqio.corpus.reading import read_labelled
from twoiner_seqio.decoding.grammar import get_candidate_tokens, get_likely_successors
from twoiner_seqio.decoding.scheduler import Query, Scheduler
from twoiner_seqio.decoding.search import Context, Search
from twoiner_seqio.inference.postprocessing import parse_prediction
from twoiner_seqio.model.network import T5, PackedSequences
from twoiner_seqio.model.sharding import build_mesh
from twoiner_seqio.tokenization.copy_table import ENDS_WORD, OPENS, build_copy_table, build_trie
from twoiner_seqio.tokenization.vocabulary import EOS

DOCUMENTS = read_labelled(QUICKSTART / "train.jsonl")


class SearchFixture:
    def __init__(self, model, attention="shared", beam_size=1, constrained=True):
        files = find_model(model)
        self.network, self.beam_size, self.constrained = (
            T5(load_config(files)),
            beam_size,
            constrained,
        )
        self.params = load_params(files, self.network.config)
        examples = files.manifest.get_schema().examples if files.manifest else ()
        self.template = build_template(
            DOCUMENTS, files.vocabulary, attention=attention, examples=examples
        )
        self.windows = [
            window for document in DOCUMENTS for window in self.template.split_windows(document)
        ]
        self.prompt = self.template.build_encoder_input(self.windows[0]).prompt.tokens
        search = Search(self.network, self.template.schema.constraints, beam_size, constrained)
        self.scheduler = Scheduler(
            search,
            build_mesh(self.network.config),
            self.params,
            self.prompt,
            self.template.label_suffix_tokens,
        )

    def predict(self, windows):
        return self.scheduler.predict(
            [
                Query(self.template.build_encoder_input(w).segment.tokens, build_copy_table(w))
                for w in windows
            ]
        )

    def run_reference_search(self, window):
        beams = [(0.0, ())]
        while beams[0][1][-1:] != (EOS,):
            grown = [beam for beam in beams if beam[1][-1:] == (EOS,)]
            for total, tokens in set(beams) - set(grown):
                logits = self._next_logits(window, tokens)
                allowed = list(range(len(logits)))
                if self.constrained:
                    allowed = get_allowed_tokens(tokens, window, self.template)
                gains = scipy.special.log_softmax(logits[allowed])
                grown += [
                    (total + gain, (*tokens, token))
                    for gain, token in zip(gains, allowed, strict=True)
                ]
            beams = sorted(grown, reverse=True)[: self.beam_size]
        return beams[0]

    def _next_logits(self, window, tokens):
        def packs(sequence, **options):
            return PackedSequences.of_padded(
                np.pad(sequence, (0, 320 - len(sequence)))[None, None], **options
            )

        prompt = packs(self.prompt, is_prompt=True) if self.prompt else None
        logits = _logits(
            self.network,
            self.params,
            prompt,
            packs(self.template.build_encoder_input(window).segment.tokens),
            packs((*tokens, EOS)),
        )
        return np.asarray(logits)[0, 0, len(tokens)]


@functools.partial(jax.jit, static_argnums=0)
def _logits(network, params, *packs):
    return network.apply({"params": params}, *packs)


@pytest.mark.parametrize(
    ("attention", "beam_size", "constrained"),
    [("shared", 1, True), ("shared", 3, True), ("full", 2, True), ("shared", 2, False)],
)
def test_search_returns_what_the_reference_search_does(attention, beam_size, constrained, tiny_run):
    fixture = SearchFixture(tiny_run, attention, beam_size, constrained)
    predictions = fixture.predict(
        fixture.windows
    )  # More than the slots, so the later ones refill them.
    checked = [
        (w, a) for w, a in zip(fixture.windows, predictions, strict=True) if not a.aux["truncated"]
    ][::-7]
    assert len(checked) >= 3
    for window, prediction in checked:
        total, tokens = fixture.run_reference_search(window)
        assert tuple(np.trim_zeros(prediction.tokens, "b")) == tokens
        assert prediction.aux["scores"] == pytest.approx(total, abs=1e-3)


@pytest.mark.parametrize("attention", ["shared", "full"])
def test_drafting_changes_no_target(attention, tiny_run):
    fixture = SearchFixture(tiny_run, attention)
    inputs, copy_tables = (
        np.stack([np.pad(x, [(0, size - len(x))] + [(0, 0)] * (np.ndim(x) - 1)) for x in arrays])
        for arrays, size in (
            (
                [fixture.template.build_encoder_input(w).segment.tokens for w in fixture.windows],
                320,
            ),
            ([build_copy_table(w) for w in fixture.windows], 96),
        )
    )
    search = Search(fixture.network, fixture.template.schema.constraints)
    prompt = (
        PackedSequences.of_padded(np.array([[fixture.prompt]]), is_prompt=True)
        if fixture.prompt
        else None
    )
    trie = build_trie(fixture.template.label_suffix_tokens)

    @functools.partial(jax.jit, static_argnums=0)
    def decode(search, params, prompt, trie, inputs, copy_tables):
        context = Context(params, search.encode_prompt(params, prompt), trie)
        return search.decode(context, inputs, copy_tables, 40)

    reference, drafted = (
        decode(search.with_drafting(n), fixture.params, prompt, trie, inputs[:12], copy_tables[:12])
        for n in (1, 5)
    )
    assert (reference[1]["labels"] >= 0).any()
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-3), drafted, reference)


def test_drafts_finish_the_word_and_then_take_the_commonest_label_suffix():
    copy_table = np.array([[7, 0, OPENS], [8, 0, ENDS_WORD], [9, 1, OPENS | ENDS_WORD]])
    trie = build_trie([(20, 21, 30), (20, 22, 31), (20, 22, 32)])
    tokens, successors = (
        get_candidate_tokens(copy_table, trie),
        get_likely_successors(copy_table, trie),
    )
    chain = itertools.accumulate(range(5), lambda at, _: successors[at], initial=0)
    assert [int(tokens[at]) for at in chain] == [7, 8, 20, 22, 31, EOS]


def test_batch_size_changes_no_prediction(tiny_run):
    """So many fill the largest batch, in two threads, with fewer draft tokens."""
    fixture = SearchFixture(tiny_run)
    windows = [window for window in fixture.windows if len(build_copy_table(window)) < 30][:8]
    small_batch, large_batch = (
        fixture.predict(windows),
        fixture.predict(windows * (600 // len(windows))),
    )
    for actual, expected in zip(large_batch, itertools.cycle(small_batch)):
        assert np.trim_zeros(actual.tokens).tolist() == np.trim_zeros(expected.tokens).tolist()
        assert actual.aux["scores"] == pytest.approx(expected.aux["scores"], abs=1e-3)


def test_long_predictions_move_to_larger_slots_and_are_not_cut(tiny_backbone):
    fixture = SearchFixture(tiny_backbone)
    head = fixture.params["decoder"]["logits_dense"]["kernel"]
    head[:] = 0  # With all logits equal the first candidate wins, which is never the end token.
    search = Search(fixture.network, fixture.template.schema.constraints)
    fixture.scheduler = Scheduler(
        search,
        build_mesh(fixture.network.config),
        fixture.params,
        fixture.prompt,
        [tuple(range(300, 400))],
    )
    [prediction] = fixture.predict(fixture.windows[:1])
    assert not prediction.aux["truncated"]
    assert np.count_nonzero(prediction.tokens) > 100
    [entity] = parse_prediction("", prediction.aux, fixture.windows[0], fixture.template)
    assert entity.mention(DOCUMENTS[0].text) == DOCUMENTS[0].text
