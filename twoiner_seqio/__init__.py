"""Few-shot named-entity recognition with T5."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from twoiner_seqio.corpus.documents import Document, Entity
    from twoiner_seqio.errors import UserError
    from twoiner_seqio.extractor import Extractor
    from twoiner_seqio.tasks.metaner.tasks import register_metaner
    from twoiner_seqio.tasks.registry import load_vocabulary
    from twoiner_seqio.tasks.twoiner.tasks import register_auxiliary_task, register_ner

__all__ = [
    "Document",
    "Entity",
    "Extractor",
    "UserError",
    "load_vocabulary",
    "register_auxiliary_task",
    "register_metaner",
    "register_ner",
]

# Imported on first use, so that extraction never waits for TensorFlow.
_MODULES = {
    "Document": "corpus.documents",
    "Entity": "corpus.documents",
    "Extractor": "extractor",
    "UserError": "errors",
    "load_vocabulary": "tasks.registry",
    "register_auxiliary_task": "tasks.twoiner.tasks",
    "register_metaner": "tasks.metaner.tasks",
    "register_ner": "tasks.twoiner.tasks",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
