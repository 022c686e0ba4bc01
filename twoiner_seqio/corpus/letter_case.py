"""Decides which sentences a model reads in lower case, because their case tells it nothing."""

from collections.abc import Iterable
from typing import Literal

CaseFolding = Literal["none", "capitals", "all"]
_MIN_CAPITALIZED_WORDS = 4  # Fewer may be acronyms.


def choose_case_folding(training_texts: Iterable[str]) -> CaseFolding:
    text = " ".join(training_texts)
    return "all" if text.islower() or text.isupper() else "capitals"


def is_folded(text: str, case_folding: CaseFolding) -> bool:
    if case_folding == "capitals":
        return text.isupper() and sum(map(str.isupper, text.split())) >= _MIN_CAPITALIZED_WORDS
    return case_folding == "all" and not text.islower()
