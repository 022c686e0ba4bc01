"""Cached beam search over a set of slots, one sentence in each. One beam is greedy search.

Each slot writes its cache at its prediction's length, so it can take a new sentence at any time.
Beams never reorder the cache: each notes whose entry it descends from at each position.

Greedy search feeds a few drafted tokens behind the last real one, and keeps those that it would
have chosen. So one pass can yield several tokens, and the prediction is the same.

Shapes: b slots, k beams, g tokens fed in a pass, t target tokens, s input tokens, c candidates,
e width; n, m and f as in `grammar.py`.
"""

import dataclasses
import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from twoiner_seqio.corpus.documents import SpanConstraints
from twoiner_seqio.decoding import grammar
from twoiner_seqio.model.attention import KeyValues, build_mask_bias
from twoiner_seqio.model.matmul import contract
from twoiner_seqio.model.network import T5, Cache, EncodedPrompt, PackedSequences, Params
from twoiner_seqio.tokenization.vocabulary import EOS, PAD

_IMPOSSIBLE = -1e9


class Beams(NamedTuple):
    last_token: Int[Array, "b k"]
    last_alignment: Int[Array, "b k"]  # A candidate that the last token can have been.
    tokens: Int[Array, "b k t"]
    backpointers: Int[Array, "b k t+g"]
    log_probability: Float[Array, "b k"]
    ended: Bool[Array, "b k"]
    grammar: grammar.GrammarState
    clause_log_probability: Float[Array, "b k"]  # Among all candidates, allowed or not.
    labels: Int[Array, "b k n"]
    spans: Int[Array, "b k n f 2"]
    span_scores: Float[Array, "b k n"]


class Progress(NamedTuple):
    length: Int[Array, " b"]
    truncated: Bool[Array, " b"]
    beams: Beams


class Sentences(NamedTuple):
    """What a slot knows of its sentence, and its search so far."""

    is_input: Bool[Array, "b s"]
    copy_table: Int[Array, "b n 3"]
    copy_vectors: Float[Array, "b e n"]
    first_duplicate: Int[Array, "b c"]  # The first candidate that has the same token.
    successors: Int[Array, "b c"]  # The candidate that is drafted to follow each.
    progress: Progress


class Slots(NamedTuple):
    memory: Cache
    cache: Cache
    sentences: Sentences

    @property
    def done(self) -> Bool[Array, " b"]:
        """Log-probabilities only fall, so a best beam that has ended cannot be overtaken."""
        return self.sentences.progress.beams.ended[:, 0]


class Context(NamedTuple):
    """What all sentences share."""

    params: Params
    prompt: EncodedPrompt | None
    trie: grammar.Trie


Predictions = tuple[Int[Array, "b t"], dict[str, Array]]


@dataclasses.dataclass(frozen=True)
class Search:
    network: T5
    constraints: SpanConstraints
    beam_size: int = 1
    constrained: bool = True
    tokens_per_pass: int = 1

    def with_drafting(self, tokens_per_pass: int = 4) -> Self:
        """Only constrained greedy search drafts tokens, since beams are reordered at each step."""
        can_draft = self.beam_size == 1 and self.constrained
        return dataclasses.replace(self, tokens_per_pass=tokens_per_pass if can_draft else 1)

    def encode_prompt(self, params: Params, prompt: PackedSequences | None) -> EncodedPrompt | None:
        return self._apply(params, "encode_prompt", prompt)

    def decode(
        self,
        context: Context,
        inputs: Int[Array, "b s"],
        copy_table: Int[Array, "b n 3"],
        length: int,
    ) -> Predictions:
        """Searches a padded batch to its end."""
        memory = self.encode(context, PackedSequences.of_padded(inputs[None]))
        slots = self.start(context, memory, inputs != PAD, copy_table, length)
        return self.get_predictions(self.run(context, slots, len(inputs)))

    def encode(self, context: Context, inputs: PackedSequences) -> Cache:
        return self._apply(context.params, "encode_memory", inputs, context.prompt)

    def start(
        self,
        context: Context,
        memory: Cache,
        is_input: Bool[Array, "b s"],
        copy_table: Int[Array, "b n 3"],
        length: int,
    ) -> Slots:
        """Slots for encoded sentences, for predictions of up to `length` tokens."""
        (count, entries, _), width = copy_table.shape, self.beam_size
        tokens = jax.vmap(grammar.get_candidate_tokens, (0, None))(copy_table, context.trie)
        states = jax.vmap(lambda t: grammar.start_target(t, context.trie, self.constraints))(
            copy_table
        )
        zeros = jnp.zeros((count, width))
        beams = Beams(
            last_token=jnp.full((count, width), PAD, jnp.int32),
            last_alignment=jnp.zeros((count, width), jnp.int32),
            tokens=jnp.full((count, width, length), PAD, jnp.int32),
            backpointers=jnp.zeros((count, width, length + self.tokens_per_pass), jnp.int32),
            log_probability=zeros.at[:, 1:].set(_IMPOSSIBLE),
            ended=jnp.zeros((count, width), bool),
            grammar=jax.tree.map(lambda x: jnp.repeat(x[:, None], width, 1), states),
            clause_log_probability=zeros,
            labels=jnp.full((count, width, entries), -1, jnp.int32),
            spans=jnp.full(
                (count, width, entries, self.constraints.max_fragments, 2), -1, jnp.int32
            ),
            span_scores=jnp.zeros((count, width, entries)),
        )
        sentences = Sentences(
            is_input=is_input,
            copy_table=copy_table,
            copy_vectors=self._apply(context.params, "output_vectors", copy_table[..., 0]).swapaxes(
                1, 2
            ),
            first_duplicate=jnp.argmax(tokens[:, :, None] == tokens[:, None, :], -1),
            successors=jax.vmap(grammar.get_likely_successors, (0, None))(copy_table, context.trie),
            progress=Progress(jnp.zeros(count, jnp.int32), jnp.zeros(count, bool), beams),
        )
        return Slots(memory, self.build_empty_cache(count, beams.backpointers[0].size), sentences)

    def build_empty_cache(self, slots: int, entries: int) -> Cache:
        config = self.network.config
        shape = slots, config.num_heads, entries, config.head_dim
        empty = jnp.zeros(shape, self.network.runtime.attention_dtype)
        return [KeyValues(empty.swapaxes(2, 3), empty) for _ in range(config.num_decoder_layers)]

    def run(self, context: Context, slots: Slots, required_slots: int | Int[Array, ""]) -> Slots:
        """Takes steps until `required_slots` slots are done."""
        shared_tokens = jnp.append(context.trie[:, 0], EOS)
        shared_vectors = self._apply(context.params, "output_vectors", shared_tokens)
        run_pass = functools.partial(self._run_pass, context, shared_vectors)
        return jax.lax.while_loop(lambda slots: slots.done.sum() < required_slots, run_pass, slots)

    def get_predictions(self, slots: Slots) -> Predictions:
        """The best beam's tokens, and what `prompts.get_predictions.parse_prediction` needs beside
        them."""
        _, truncated, beams = slots.sentences.progress
        best: Beams = jax.tree.map(lambda x: x[:, 0], beams)
        aux = {"scores": best.log_probability, "truncated": truncated}
        if self.constrained:
            aux |= {"labels": best.labels, "spans": best.spans, "span_scores": best.span_scores}
        return best.tokens, aux

    def _run_pass(
        self, context: Context, shared_vectors: Float[Array, "m+1 e"], slots: Slots
    ) -> Slots:
        """Runs the decoder once, and takes a step for each fed token up to a rejected draft
        token."""
        sentences, progress = slots.sentences, slots.sentences.progress
        count, width, length = progress.beams.tokens.shape
        candidates = jax.vmap(grammar.get_candidate_tokens, (0, None))(
            sentences.copy_table, context.trie
        )
        fed = self._draft_tokens(sentences, candidates)

        cache_slots, beam_indices = jnp.arange(length + self.tokens_per_pass), jnp.arange(width)
        is_past = cache_slots < progress.length[:, None, None]
        backpointers = jnp.where(is_past, progress.beams.backpointers, beam_indices[:, None])
        positions = progress.length[:, None] + jnp.arange(self.tokens_per_pass)
        is_earlier = cache_slots <= positions[..., None]
        visible = is_earlier[:, :, None, :, None] & (
            backpointers[:, None, :, :, None] == beam_indices
        )
        hidden, cache = self._apply(
            context.params,
            "decode_step",
            fed.reshape(1, count, -1),
            jnp.repeat(positions, width, 1)[None],
            slots.cache,
            progress.length * width,
            jnp.repeat(cache_slots, width),
            build_mask_bias(visible.reshape(1, count, -1, len(cache_slots) * width)),
            slots.memory,
            build_mask_bias(sentences.is_input[None, :, None]),
            context.prompt,
        )
        if self.constrained:
            copy_logits = contract("bqe,ben->bqn", hidden[0], sentences.copy_vectors, "float32")
            from_shared = contract("bqe,me->bqm", hidden[0], shared_vectors, "float32")
            logits = jnp.concatenate([copy_logits, from_shared], -1)
        else:
            logits = self._apply(context.params, "logits", hidden)[0]
            candidates = jnp.broadcast_to(jnp.arange(logits.shape[-1]), (count, logits.shape[-1]))

        def step(carry: tuple[Progress, Array], column: tuple[Array, Array]) -> tuple[Any, None]:
            (before, is_accepted), (token, logits) = carry, column
            is_accepted &= (token == before.beams.last_token).all(1) & ~before.beams.ended[:, 0]
            after = self._step(
                sentences._replace(progress=before), candidates, logits, context.trie
            )
            keep = functools.partial(jax.vmap(jnp.where), is_accepted)
            return (jax.tree.map(keep, after, before), is_accepted), None

        progress = progress._replace(beams=progress.beams._replace(backpointers=backpointers))
        columns = fed.swapaxes(0, 1), logits.reshape(*fed.shape, -1).swapaxes(0, 1)
        (progress, _), _ = jax.lax.scan(step, (progress, jnp.ones(count, bool)), columns)
        return Slots(slots.memory, cache, sentences._replace(progress=progress))

    def _draft_tokens(
        self, sentences: Sentences, candidates: Int[Array, "b c"]
    ) -> Int[Array, "b g k"]:
        """Each beam's last token, and those likely to follow it."""
        beams = sentences.progress.beams
        tokens, alignment = [beams.last_token], beams.last_alignment
        for _ in range(self.tokens_per_pass - 1):
            alignment = jnp.take_along_axis(sentences.successors, alignment, 1)
            tokens.append(jnp.take_along_axis(candidates, alignment, 1))
        return jnp.stack(tokens, 1)

    def _step(
        self,
        sentences: Sentences,
        candidates: Int[Array, "b c"],
        logits: Float[Array, "b k c"],
        trie: grammar.Trie,
    ) -> Progress:
        """Adds one token to each prediction."""
        length, truncated, beams = sentences.progress
        count, width, max_length = beams.tokens.shape
        if self.constrained:
            logits, unconstrained_log_probs = self._constrain(logits, sentences, candidates)

        # A beam that has ended has one continuation, which is free.
        stay = jnp.full(logits.shape[-1], _IMPOSSIBLE).at[0].set(0.0)
        gains = jnp.where(beams.ended[..., None], stay, jax.nn.log_softmax(logits))
        totals = (beams.log_probability[..., None] + gains).reshape(count, -1)
        totals, choices = jax.lax.top_k(totals, width)
        parents, choices = jnp.divmod(choices, logits.shape[-1])
        if width > 1:
            beams = jax.tree.map(lambda x: x[jnp.arange(count)[:, None], parents], beams)
        token = jnp.where(beams.ended, PAD, jnp.take_along_axis(candidates, choices, 1))
        is_next = jnp.arange(max_length) == length[:, None, None]
        beams = beams._replace(
            last_token=token,
            tokens=jnp.where(is_next, token[..., None], beams.tokens),
            log_probability=totals,
            ended=beams.ended | (token == EOS),
        )
        if self.constrained:
            unconstrained_log_prob = unconstrained_log_probs[
                jnp.arange(count)[:, None], parents, choices
            ]
            beams = beams._replace(
                clause_log_probability=beams.clause_log_probability + unconstrained_log_prob
            )
            follow = jax.vmap(jax.vmap(self._follow_grammar, (0, None, None)), (0, 0, None))
            beams = follow(beams, sentences.copy_table, trie)

        full = length + 1 >= max_length
        truncated |= full & ~beams.ended[:, 0]
        return Progress(length + 1, truncated, beams._replace(ended=beams.ended | full[:, None]))

    def _constrain(
        self, logits: Float[Array, "b k c"], sentences: Sentences, tokens: Int[Array, "b c"]
    ) -> tuple[Float[Array, "b k c"], Float[Array, "b k c"]]:
        """Logits of the allowed candidates, each token once, and log-probabilities among all.

        Entities are scored by the second: a token that the grammar forces is no sign of confidence.
        """
        alignments = jax.vmap(jax.vmap(grammar.get_allowed_candidates))(
            sentences.progress.beams.grammar
        )
        merge = jax.vmap(lambda live, first: jnp.zeros_like(live).at[:, first].max(live))
        distinct = (sentences.first_duplicate == jnp.arange(tokens.shape[1])) & (tokens != PAD)
        unconstrained_log_probs = jax.nn.log_softmax(
            jnp.where(distinct[:, None], logits, _IMPOSSIBLE)
        )
        return jnp.where(
            merge(alignments, sentences.first_duplicate), logits, _IMPOSSIBLE
        ), unconstrained_log_probs

    def _follow_grammar(
        self, beam: Beams, copy_table: grammar.CopyTable, trie: grammar.Trie
    ) -> Beams:
        """Advances one beam, and notes the entity that its last token completes."""
        is_alignment = grammar.get_candidate_tokens(copy_table, trie) == beam.last_token
        is_alignment &= grammar.get_allowed_candidates(beam.grammar)
        state, mention, label = grammar.advance(
            beam.grammar, beam.last_token, copy_table, trie, self.constraints
        )
        completed = (label >= 0) & ~beam.ended
        count = (beam.labels >= 0).sum()
        is_new = completed & (jnp.arange(len(beam.labels)) == count)
        return beam._replace(
            last_alignment=jnp.max(is_alignment * jnp.arange(len(is_alignment))),
            grammar=state,
            ended=beam.ended | (count + completed == len(beam.labels)),
            clause_log_probability=jnp.where(completed, 0.0, beam.clause_log_probability),
            labels=jnp.where(is_new, label, beam.labels),
            spans=jnp.where(is_new[:, None, None], mention, beam.spans),
            span_scores=jnp.where(is_new, jnp.exp(beam.clause_log_probability), beam.span_scores),
        )

    def _apply(self, params: Params, method: str, *arguments: Any) -> Any:
        return self.network.apply({"params": params}, *arguments, method=method)
