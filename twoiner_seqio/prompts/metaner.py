"""MetaNER's prompt: the target types, demonstrations, and then the query.

Target types: person; city. Text: Ana left Rome. Entities: Ana is person. Rome is city. Text: …
"""

from collections.abc import Sequence

from twoiner_seqio.corpus.documents import Span
from twoiner_seqio.prompts.base import END, EncoderInput, PromptTemplate, TokenizedText, join
from twoiner_seqio.prompts.schema import Schema
from twoiner_seqio.tokenization.annotated import AnnotatedWindow
from twoiner_seqio.tokenization.vocabulary import Vocabulary
from twoiner_seqio.tokenization.windows import Window


class MetaNerTemplate(PromptTemplate):
    """With no demonstrations, the prompt is zero-shot."""

    def __init__(
        self, schema: Schema, vocabulary: Vocabulary, demonstrations: Sequence[AnnotatedWindow] = ()
    ) -> None:
        super().__init__(schema, vocabulary)
        self.demonstrations = demonstrations
        types = self.tokenize_text(f"Target types: {'; '.join(schema.label_names.values())}.")
        demonstration_text = join(map(self.tokenize_demonstration, demonstrations))
        self.prefix = join([types, demonstration_text, self.tokenize_text("Text:")])
        self.demonstration_span: Span = (
            len(types.tokens),
            len(types.tokens) + len(demonstration_text.tokens),
        )

    def build_encoder_input(self, window: Window) -> EncoderInput:
        segment = join([self._tokenize_sentence(window), END])
        if self.schema.attention == "shared":
            return EncoderInput(self.prefix, segment)
        return EncoderInput(TokenizedText(), join([self.prefix, segment]))

    def build_target(self, annotated: AnnotatedWindow) -> TokenizedText:
        return join([self.build_clauses(annotated), END])

    def tokenize_demonstration(self, annotated: AnnotatedWindow) -> TokenizedText:
        text = [self.tokenize_text("Text:"), self._tokenize_sentence(annotated.window)]
        return join([*text, self.tokenize_text("Entities:"), self.build_clauses(annotated)])

    def _format_label_suffix(self, label_name: str) -> str:
        return f"is {label_name}."
