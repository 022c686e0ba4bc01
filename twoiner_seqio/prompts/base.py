"""What 2INER's and MetaNER's templates have in common: text with its tokens, and clauses."""

import abc
import dataclasses
import itertools
from collections.abc import Iterable
from typing import NamedTuple

from twoiner_seqio.corpus.documents import Document, Entity
from twoiner_seqio.corpus.labels import build_name_collision_error
from twoiner_seqio.corpus.letter_case import is_folded
from twoiner_seqio.prompts.schema import Schema
from twoiner_seqio.tokenization.annotated import AnnotatedWindow
from twoiner_seqio.tokenization.vocabulary import EOS, Tokens, Vocabulary
from twoiner_seqio.tokenization.windows import (
    Window,
    lowercase_window,
    split_windows,
    tokenize_window,
)


@dataclasses.dataclass(frozen=True)
class TokenizedText:
    """Text and its tokens, kept together because tokens do not give the text back."""

    text: str = ""
    tokens: Tokens = ()


class EncoderInput(NamedTuple):
    """An encoder input: the prompt that sentences share, then one sentence's own segment.

    Under full attention nothing is shared, and the prompt is empty.
    """

    prompt: TokenizedText
    segment: TokenizedText


def join(parts: Iterable[TokenizedText]) -> TokenizedText:
    parts = list(parts)
    return TokenizedText(
        "".join(part.text for part in parts),
        tuple(itertools.chain.from_iterable(part.tokens for part in parts)),
    )


END = TokenizedText("", (EOS,))


class PromptTemplate(abc.ABC):
    """Builds the inputs and targets of one schema. A clause is a mention and its label suffix."""

    def __init__(self, schema: Schema, vocabulary: Vocabulary) -> None:
        self.schema = schema
        self.vocabulary = vocabulary
        self.label_suffixes = {
            label: self.tokenize_text(self._format_label_suffix(label_name))
            for label, label_name in schema.label_names.items()
        }
        self.label_suffix_tokens = [
            label_suffix.tokens for label_suffix in self.label_suffixes.values()
        ]
        label_by_tokens: dict[Tokens, str] = {}
        for label, label_suffix in self.label_suffixes.items():
            first = label_by_tokens.setdefault(label_suffix.tokens, label)
            if first != label:
                raise build_name_collision_error(
                    first, label, vocabulary.decode(label_suffix.tokens)
                )

    @abc.abstractmethod
    def build_encoder_input(self, window: Window) -> EncoderInput:
        """The encoder input at inference."""

    @abc.abstractmethod
    def _format_label_suffix(self, label_name: str) -> str: ...

    @property
    def shared_prompt(self) -> Tokens:
        return self.build_encoder_input(self.split_windows(Document(""))[0]).prompt.tokens

    def split_windows(self, document: Document, keep_entities: bool = False) -> list[Window]:
        windows = split_windows(document, self.vocabulary, self.schema.window_tokens, keep_entities)
        return [*map(self._fold_case, windows)]

    def annotate_sentence(self, document: Document) -> AnnotatedWindow:
        """The inverse of `extract_sentence`."""
        window = self._fold_case(tokenize_window(document.text, self.vocabulary))
        return AnnotatedWindow(window, window.select(document.entities))

    def _fold_case(self, window: Window) -> Window:
        if is_folded(window.text, self.schema.case_folding):
            return lowercase_window(window, self.vocabulary)
        return window

    def build_clauses(self, sentence: AnnotatedWindow) -> TokenizedText:
        window, entities = sentence
        return join(
            part
            for entity in entities
            for part in (self.tokenize_mention(window, entity), self.label_suffixes[entity.label])
        )

    def _tokenize_sentence(self, window: Window) -> TokenizedText:
        return TokenizedText(f" {window.text}", window.tokens)

    def tokenize_mention(self, window: Window, entity: Entity) -> TokenizedText:
        return TokenizedText(
            f" {entity.mention(window.document_text)}", window.mention_tokens(entity)
        )

    def tokenize_text(self, words: str) -> TokenizedText:
        return TokenizedText(f" {words}", self.vocabulary.encode(words))
