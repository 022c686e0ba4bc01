"""Feeds a document's target back through the grammar, and through the text parser."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from twoiner_seqio.decoding import grammar
from twoiner_seqio.inference.postprocessing import build_entities, parse_prediction
from twoiner_seqio.tokenization.annotated import annotate_windows
from twoiner_seqio.tokenization.copy_table import build_copy_table, build_trie
from twoiner_seqio.tokenization.vocabulary import PAD


@functools.partial(jax.jit, static_argnums=3)
def _follow(tokens, copy_table, trie, constraints):
    candidates = grammar.get_candidate_tokens(copy_table, trie)

    def step(state, token):
        options = jnp.where(grammar.get_allowed_candidates(state), candidates, -1)
        state, mention, label = grammar.advance(state, token, copy_table, trie, constraints)
        return state, (options, mention, label)

    return jax.lax.scan(step, grammar.start_target(copy_table, trie, constraints), tokens)[1]


def _padded(array):
    length = max(32, 1 << len(array).bit_length())
    return np.pad(array, [(0, length - len(array))] + [(0, 0)] * (array.ndim - 1))


def _states(tokens, window, template):
    tables = _padded(build_copy_table(window)), build_trie(template.label_suffix_tokens)
    outcome = _follow(_padded(np.array(tokens, np.int32)), *tables, template.schema.constraints)
    return [np.asarray(array)[: len(tokens)] for array in outcome]


def get_allowed_tokens(tokens, window, template):
    options = _states((*tokens, PAD), window, template)[0][-1]
    return np.unique(options[options >= 0]).tolist()


def run_grammar(tokens, window, template):
    """Whether the grammar allows each token, and the auxiliary arrays that a search would give."""
    options, mentions, labels = _states(tokens, window, template)
    done = labels >= 0
    aux = {"labels": labels[done], "spans": mentions[done], "span_scores": np.ones(done.sum())}
    return (tokens == options.T).any(0), aux


def follow_grammar(tokens, window, template):
    allowed, aux = run_grammar(tokens, window, template)
    return allowed, parse_prediction("", aux, window, template)


def round_trip(document, template, route):
    windows, predictions = template.split_windows(document), []
    for sentence in annotate_windows(windows, document.entities):
        tokens = template.build_target(sentence).tokens
        aux = run_grammar(tokens, sentence.window, template)[1] if route == "grammar" else {}
        predictions.append((template.vocabulary.decode(tokens), aux))
    return build_entities(windows, predictions, template, 0)
