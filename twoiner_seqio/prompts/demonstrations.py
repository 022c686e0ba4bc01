"""Partitions a user's labelled examples into as few MetaNER prompts as will hold them."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Sequence

from twoiner_seqio.corpus.documents import Document, SpanConstraints
from twoiner_seqio.corpus.edge_symbols import find_edge_symbols
from twoiner_seqio.corpus.labels import verbalize_labels
from twoiner_seqio.errors import UserError
from twoiner_seqio.prompts.metaner import MetaNerTemplate
from twoiner_seqio.prompts.schema import Attention, Schema
from twoiner_seqio.tokenization.annotated import AnnotatedWindow, split_annotated_windows
from twoiner_seqio.tokenization.coverage import (
    check_vocabulary_coverage,
    report_unreachable_entities,
)
from twoiner_seqio.tokenization.vocabulary import Vocabulary
from twoiner_seqio.tokenization.windows import MAX_WINDOW_TOKENS

MAX_EXAMPLE_TOKENS = 65_536
# On development sentences, one long shared prompt beats a vote of two. A prompt that is not shared
# costs the square of its length for each text, so it keeps the paper's.
_PROMPT_TOKENS = {"shared": 2048, "full": 512}


def build_prompts(
    examples: Sequence[Document],
    vocabulary: Vocabulary,
    attention: Attention,
    prompt_tokens: int | None = None,
) -> list[MetaNerTemplate]:
    """Every sentence is used. Each prompt lists the types that it demonstrates, and has at least
    one."""
    prompt_tokens = prompt_tokens or _PROMPT_TOKENS[attention]
    label_names = verbalize_labels(e.label for document in examples for e in document.entities)
    constraints = SpanConstraints.of(examples)
    symbols = find_edge_symbols(mention for document in examples for mention in document.mentions)
    schema = Schema(label_names, (), attention, constraints, MAX_WINDOW_TOKENS, symbols)
    full_template = MetaNerTemplate(schema, vocabulary)
    annotated_windows: list[AnnotatedWindow] = []
    tokens = 0
    for document in examples:
        for annotated in split_annotated_windows(document, vocabulary):
            annotated_windows.append(annotated)
            tokens += len(full_template.tokenize_demonstration(annotated).tokens)
        if tokens > MAX_EXAMPLE_TOKENS:
            raise UserError(
                f"The examples are longer than the limit of {MAX_EXAMPLE_TOKENS:,} tokens. Give "
                "fewer, or train on them with `twoiner fit`, which is then better and faster."
            )
    if not any(annotated.entities for annotated in annotated_windows):
        raise UserError("The examples hold no labelled entity, so they name no type to extract.")
    check_vocabulary_coverage([annotated.window for annotated in annotated_windows])
    report_unreachable_entities(examples)

    def build_template(demonstrations: Sequence[AnnotatedWindow]) -> MetaNerTemplate:
        labels = set().union(*(annotated.labels for annotated in demonstrations))
        group_label_names = {
            label: label_name for label, label_name in label_names.items() if label in labels
        }
        return MetaNerTemplate(
            dataclasses.replace(schema, label_names=group_label_names), vocabulary, demonstrations
        )

    count = -(-tokens // prompt_tokens)
    while True:
        groups = _partition_demonstrations(
            annotated_windows, count, lambda i: len(full_template.tokenize_demonstration(i).tokens)
        )
        prompts = [build_template(group) for group in groups]
        # No further split would shorten a prompt of one sentence and the one that gives it a type.
        if all(
            len(p.prefix.tokens) <= prompt_tokens or len(p.demonstrations) <= 2 for p in prompts
        ):
            return prompts
        count += 1


def _partition_demonstrations(
    annotated_windows: Sequence[AnnotatedWindow],
    count: int,
    length: Callable[[AnnotatedWindow], int],
) -> list[list[AnnotatedWindow]]:
    """Groups of about one length, over which each type is spread. The file's order is no matter."""
    frequency = collections.Counter(
        label for annotated in annotated_windows for label in annotated.labels
    )

    def get_rarest_label(annotated: AnnotatedWindow) -> tuple[int, str]:
        return min(((frequency[label], label) for label in annotated.labels), default=(1 << 30, ""))

    ordered = sorted(
        annotated_windows, key=lambda i: (get_rarest_label(i), -length(i), i.window.text)
    )
    groups: list[list[AnnotatedWindow]] = [[] for _ in range(min(count, len(ordered)))]
    sizes = [0] * len(groups)
    for annotated in ordered:
        shortest = sizes.index(min(sizes))
        groups[shortest].append(annotated)
        sizes[shortest] += length(annotated)
    repeats = itertools.cycle(annotated for annotated in ordered if annotated.entities)
    return [group if group[0].entities else [next(repeats), *group] for group in groups]
