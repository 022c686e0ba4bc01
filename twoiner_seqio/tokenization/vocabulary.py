"""T5's SentencePiece vocabulary, without TensorFlow."""

import functools
from collections.abc import Iterable

import sentencepiece
from sentencepiece import sentencepiece_model_pb2

PAD, EOS, UNKNOWN = 0, 1, 2
Tokens = tuple[int, ...]


class Vocabulary:
    """Encodes a word at a time, so that every word boundary is a token boundary."""

    def __init__(self, model: bytes) -> None:
        self.model = model
        literal = sentencepiece_model_pb2.ModelProto.FromString(model)  # type: ignore[attr-defined]
        literal.normalizer_spec.add_dummy_prefix = False
        literal.normalizer_spec.remove_extra_whitespaces = False
        self._processor = sentencepiece.SentencePieceProcessor(
            model_proto=literal.SerializeToString()
        )
        self.size = len(self._processor)
        self.encode = functools.lru_cache(maxsize=1 << 16)(self._encode)

    def _encode(self, text: str, spaced: bool = True) -> Tokens:
        """The tokens of `text`, after a space or else straight after other text. Never empty."""
        utf8_text = text.encode(errors="replace")  # JSON can hold half of a surrogate pair.
        return tuple(self._processor.encode(b" " * spaced + utf8_text)) or (UNKNOWN,)

    def decode(self, tokens: Iterable[int]) -> str:
        """The text up to the first end token. Sentinels come out as unknown characters."""
        known = []
        for token in tokens:
            if token == EOS:
                break
            known.append(int(token) if token < self.size else UNKNOWN)
        return str(self._processor.decode(known)).strip()
