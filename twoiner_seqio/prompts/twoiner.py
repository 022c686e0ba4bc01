"""2INER's four tasks, in the paper's words (sections 3.2 to 3.4), as text and as tokens."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

from twoiner_seqio.corpus.documents import Entity, Span
from twoiner_seqio.prompts.base import END, EncoderInput, PromptTemplate, TokenizedText, join
from twoiner_seqio.prompts.schema import Example, Schema
from twoiner_seqio.tokenization.annotated import AnnotatedWindow
from twoiner_seqio.tokenization.vocabulary import Vocabulary
from twoiner_seqio.tokenization.windows import Window


@dataclasses.dataclass(frozen=True)
class TaskSpec:
    """What one task's prompt holds, and how its target is built."""

    name: str
    instruction: str
    build_target: Callable[[PromptTemplate, AnnotatedWindow], TokenizedText]
    lists_labels: bool = False  # As `Alternatives:`.
    lists_mentions: bool = False


def _build_mention_target(template: PromptTemplate, sentence: AnnotatedWindow) -> TokenizedText:
    suffix = template.tokenize_text("is an entity word.")
    mentions = (template.tokenize_mention(sentence.window, e) for e in sentence.entities)
    return join(join([mention, suffix]) for mention in mentions)


def _build_type_target(template: PromptTemplate, sentence: AnnotatedWindow) -> TokenizedText:
    names = dict.fromkeys(template.schema.label_names[e.label] for e in sentence.entities)
    return join(template.tokenize_text(f"{name} type exists in the sentence.") for name in names)


MAIN = TaskSpec(
    "main",
    "Please extract entities and their types from the Sentence, choose entity types from "
    "Alternatives",
    PromptTemplate.build_clauses,
    lists_labels=True,
)
ENTITY_EXTRACTION = TaskSpec(
    "entity_extraction", "Please extract entities from the Sentence", _build_mention_target
)
ENTITY_TYPING = TaskSpec(
    "entity_typing",
    "Please type these entities according to the Sentence",
    PromptTemplate.build_clauses,
    lists_labels=True,
    lists_mentions=True,
)
TYPE_EXTRACTION = TaskSpec(
    "type_extraction",
    "Please extract all entity types appeared in the Sentence",
    _build_type_target,
)


class TwoinerTemplate(PromptTemplate):
    def __init__(self, schema: Schema, vocabulary: Vocabulary) -> None:
        super().__init__(schema, vocabulary)
        label_names = ", ".join(schema.label_names.values())
        self._alternatives = self.tokenize_text(f"Alternatives: {label_names}.")
        self.tokenize_example = functools.lru_cache(maxsize=1 << 16)(self._tokenize_example)
        self._build_context = functools.lru_cache(maxsize=8)(self._build_uncached_context)

    def build_encoder_input(
        self,
        window: Window,
        spec: TaskSpec = MAIN,
        examples: tuple[Example, ...] | None = None,
        entities: Sequence[Entity] = (),
    ) -> EncoderInput:
        """By default, the input at inference. `entities` serve a task that lists mentions."""
        examples = self.schema.examples if examples is None else examples
        mentions = []
        for entity in entities if spec.lists_mentions else ():
            mentions += [self._tokenize_punctuation(","), self.tokenize_mention(window, entity)]
        sentence = self._tokenize_sentence(window)
        if self.schema.attention == "shared":
            mentions = mentions and [self.tokenize_text("Entities:"), *mentions[1:]]
            prompt = self.build_shared_prompt(spec, examples)
            return EncoderInput(prompt, join([sentence, *mentions, END]))
        mentions = mentions and [self._tokenize_punctuation(":"), *mentions[1:]]
        instruction, context = self._build_context(spec, examples)
        stop, heading = self._tokenize_punctuation("."), self.tokenize_text("Sentence:")
        segment = join([instruction, *mentions, stop, heading, sentence, context, END])
        return EncoderInput(TokenizedText(), segment)

    def build_shared_prompt(self, spec: TaskSpec, examples: tuple[Example, ...]) -> TokenizedText:
        instruction, context = self._build_context(spec, examples)
        stop, heading = self._tokenize_punctuation("."), self.tokenize_text("Sentence:")
        return join([instruction, stop, context, heading])

    @functools.cached_property
    def label_token_spans(self) -> list[Span]:
        """Where each label's name is in the main task's shared prompt, whatever its Examples."""
        instruction, _ = self._build_context(MAIN, self.schema.examples)
        heading = [
            instruction,
            self._tokenize_punctuation("."),
            self.tokenize_text("Alternatives:"),
        ]
        start, spans = len(join(heading).tokens), []
        for name in self.schema.label_names.values():
            length = len(self.vocabulary.encode(f"{name},"))
            spans.append((start, start + min(length, len(self.vocabulary.encode(name)))))
            start += length
        return spans

    def build_target(self, sentence: AnnotatedWindow, spec: TaskSpec = MAIN) -> TokenizedText:
        return join([spec.build_target(self, sentence), END])

    def _build_uncached_context(
        self, spec: TaskSpec, examples: tuple[Example, ...]
    ) -> tuple[TokenizedText, TokenizedText]:
        """The instruction, and the lists of labels and Examples."""
        default = spec.instruction + " based on the knowledge in Examples" * bool(examples)
        instruction = self.schema.instructions.get(spec.name, default).strip().removesuffix(".")
        context = [self._alternatives] if spec.lists_labels else []
        if examples:
            context += [self.tokenize_text("Examples:"), *map(self.tokenize_example, examples)]
        return self.tokenize_text(f"Instruction: {instruction}"), join(context)

    def _tokenize_example(self, example: Example) -> TokenizedText:
        mention, label = example
        return join([self.tokenize_text(" ".join(mention.split())), self.label_suffixes[label]])

    def _format_label_suffix(self, label_name: str) -> str:
        takes_an = self.schema.agree_article and label_name[0].lower() in "aeiou"
        return f"is {'an' if takes_an else 'a'} {label_name}."

    def _tokenize_punctuation(self, punctuation: str) -> TokenizedText:
        return TokenizedText(punctuation, self.vocabulary.encode(punctuation, False))
