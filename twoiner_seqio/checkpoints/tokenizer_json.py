"""Converts a Transformers `tokenizer.json` to the SentencePiece model that it was made from."""

import base64
import hashlib
import json
import re

import platformdirs
from etils import epath
from sentencepiece import sentencepiece_model_pb2

from twoiner_seqio.errors import UserError
from twoiner_seqio.files import write_atomically
from twoiner_seqio.tokenization.vocabulary import EOS, PAD, UNKNOWN

TOKENIZER_FILE = "tokenizer.json"
_SENTINEL = re.compile(r"<extra_id_\d+>")


def convert_tokenizer(path: epath.Path) -> epath.Path:
    """Returns a file in the user's cache, since SeqIO reads a vocabulary by its path."""
    model = sentencepiece_model_pb2.ModelProto()  # type: ignore[attr-defined]
    piece_types = {PAD: "CONTROL", EOS: "CONTROL", UNKNOWN: "UNKNOWN"}
    try:
        tokenizer = json.loads(path.read_bytes())
        for index, (piece, score) in enumerate(tokenizer["model"]["vocab"]):
            if not _SENTINEL.fullmatch(piece):
                model.pieces.add(piece=piece, score=score, type=piece_types.get(index, "NORMAL"))
        normalizer = tokenizer["normalizer"] or {}
        for step in normalizer.get("normalizers", [normalizer]):
            if character_map := step.get("precompiled_charsmap"):
                model.normalizer_spec.precompiled_charsmap = base64.b64decode(character_map)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is not a T5 Unigram tokenizer: {error!r:.200}") from error
    trainer = model.trainer_spec
    trainer.pad_id, trainer.eos_id, trainer.unk_id, trainer.bos_id = PAD, EOS, UNKNOWN, -1
    content = model.SerializeToString()
    name = f"{hashlib.sha256(content).hexdigest()[:16]}.model"
    converted = epath.Path(platformdirs.user_cache_dir("twoiner"), "vocabularies", name)
    if not converted.exists():
        write_atomically(converted, content)
    return converted
