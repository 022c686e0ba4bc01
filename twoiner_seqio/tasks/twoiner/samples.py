"""Builds a task's samples from sentences: as written for scoring, and augmented for training."""

import functools
import random
from collections.abc import Callable, Collection, Iterable, Sequence

from twoiner_seqio.config.settings import TwoinerSettings
from twoiner_seqio.prompts.base import EncoderInput, TokenizedText
from twoiner_seqio.prompts.schema import Example
from twoiner_seqio.prompts.twoiner import MAIN, TaskSpec, TwoinerTemplate
from twoiner_seqio.tasks.twoiner.examples import ExampleSampler, build_example
from twoiner_seqio.tasks.twoiner.swapping import MentionSwapper
from twoiner_seqio.tokenization.annotated import (
    AnnotatedWindow,
    extract_sentence,
)
from twoiner_seqio.tokenization.span_features import SpanAnnotation, find_word_spans
from twoiner_seqio.tokenization.windows import lowercase_window

TextSample = tuple[EncoderInput, TokenizedText]
_EXAMPLE_ATTEMPTS = 50


class SampleBuilder:
    """Its sources are functions, since inference needs no training data."""

    def __init__(
        self,
        template: TwoinerTemplate,
        settings: TwoinerSettings,
        get_windows: Callable[[str], Sequence[AnnotatedWindow]],
        get_example_sampler: Callable[[], ExampleSampler],
    ) -> None:
        self._template, self._settings = template, settings
        self._get_windows, self._get_example_sampler = get_windows, get_example_sampler
        self.get_max_lengths = functools.cache(self._measure_split)

    def build_sample(
        self, sentence: AnnotatedWindow, spec: TaskSpec, examples: tuple[Example, ...] | None = None
    ) -> TextSample:
        """By default with the Examples of inference. Labels that the model lacks are left out."""
        template = self._template
        sentence = sentence.keep_labels(template.label_suffixes)
        examples = examples if self._has_examples(spec) else ()
        encoder_input = template.build_encoder_input(
            sentence.window, spec, examples, sentence.entities
        )
        return encoder_input, template.build_target(sentence, spec)

    def build_training_row(
        self, sentences: Iterable[AnnotatedWindow], spec: TaskSpec, seed: int
    ) -> list[tuple[AnnotatedWindow, TextSample, list[int]]]:
        """Each augmented sentence, its sample with new Examples, and its mentions."""
        rng = random.Random(seed)
        sentences = [self._augment(sentence, spec, rng) for sentence in sentences]
        indices = self._get_example_sampler().indices
        mentions = [
            [
                indices[x]
                for e in entities
                if (x := build_example(e, window.document_text)) in indices
            ]
            for window, entities in sentences
        ]
        examples = self._sample_examples(spec, {index for row in mentions for index in row}, rng)
        samples = [self.build_sample(sentence, spec, examples) for sentence in sentences]
        return list(zip(sentences, samples, mentions, strict=True))

    def build_annotation(self, sentence: AnnotatedWindow, spec: TaskSpec) -> SpanAnnotation:
        template = self._template
        if spec is not MAIN or template.schema.attention == "full":
            return SpanAnnotation()
        spans = find_word_spans(sentence, template.schema.labels)
        return SpanAnnotation(sentence.window.word_lengths, spans, template.label_token_spans)

    def sample_prompt(self, spec: TaskSpec, mentions: Collection[int], seed: int) -> TokenizedText:
        """A shared prompt for sentences that come from several training rows."""
        examples = self._sample_examples(spec, mentions, random.Random(seed))
        return self._template.build_shared_prompt(spec, examples)

    def _has_examples(self, spec: TaskSpec) -> bool:
        return spec is MAIN or self._settings.examples_on_all_tasks

    def _sample_examples(
        self, spec: TaskSpec, mentions: Collection[int], rng: random.Random
    ) -> tuple[Example, ...]:
        """No longer in tokens than the Examples of inference, for which rows are sized."""
        if not self._has_examples(spec):
            return ()
        # A mention that stood in its own Examples would be copied from there, and not learnt.
        avoided = mentions if self._settings.avoid_own_examples else ()
        sampler, fixed = self._get_example_sampler(), self._template.schema.examples
        budget = self._count_tokens(fixed)
        samples = (sampler.sample(rng, avoided) for _ in range(_EXAMPLE_ATTEMPTS))
        return next((sample for sample in samples if self._count_tokens(sample) <= budget), fixed)

    def _count_tokens(self, examples: Iterable[Example]) -> int:
        return sum(len(self._template.tokenize_example(example).tokens) for example in examples)

    def _augment(
        self, sentence: AnnotatedWindow, spec: TaskSpec, rng: random.Random
    ) -> AnnotatedWindow:
        """Never longer than the longest sample, for which rows are sized."""
        settings, augmented = self._settings, sentence
        if settings.swap_share and sentence.entities:
            document = self._swapper.swap(extract_sentence(sentence), rng)
            augmented = self._template.annotate_sentence(document)
        share = 0.0 if augmented.window.text.islower() else settings.lowercase_share
        if share and rng.random() < share:
            augmented = augmented._replace(
                window=lowercase_window(augmented.window, self._template.vocabulary)
            )
        lengths, limits = self._measure_sample(augmented, spec), self.get_max_lengths(spec, "train")
        return augmented if all(lengths[name] <= limits[name] for name in limits) else sentence

    @functools.cached_property
    def _swapper(self) -> MentionSwapper:
        sentences = map(extract_sentence, self._get_windows("train"))
        return MentionSwapper(sentences, self._settings.swap_share)

    def _measure_sample(self, sentence: AnnotatedWindow, spec: TaskSpec) -> dict[str, int]:
        encoder_input, target = self.build_sample(sentence, spec)
        input_length = len(encoder_input.prompt.tokens) + len(encoder_input.segment.tokens)
        return {"inputs": input_length, "targets": len(target.tokens)}

    def _measure_split(self, spec: TaskSpec, split: str) -> dict[str, int]:
        lengths = [self._measure_sample(sentence, spec) for sentence in self._get_windows(split)]
        return {name: max((n[name] for n in lengths), default=0) for name in ("inputs", "targets")}
