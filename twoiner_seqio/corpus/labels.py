"""Label verbalization: the model reads `Restaurant_Name` as `restaurant name`."""

from collections.abc import Collection, Iterable, Mapping

import regex

from twoiner_seqio.errors import UserError, suggest

MAX_LABELS = 500

_ABBREVIATIONS = {
    "adr": "adverse drug reaction",
    "dna": "DNA",
    "fac": "facility",
    "fromloc": "origin",
    "geo": "geographical location",
    "gpe": "geopolitical entity",
    "id": "ID",
    "loc": "location",
    "misc": "miscellaneous",
    "norp": "nationality or group",
    "org": "organization",
    "per": "person",
    "pers": "person",
    "rna": "RNA",
    "stoploc": "stopover",
    "tim": "time",
    "toloc": "destination",
    "url": "URL",
}
_PART = regex.compile(r"[\p{L}\p{M}\p{N}]+")
_CAMEL_CASE_JOINT = regex.compile(r"(?<=\p{Ll}{2})(?=\p{Lu})")


def verbalize_labels(
    labels: Iterable[str], overrides: Mapping[str, str] | None = None
) -> dict[str, str]:
    """A distinct name for each label, sorted by label. `overrides` replaces automatic names."""
    labels = sorted(set(labels))
    overrides = overrides or {}
    if len(labels) > MAX_LABELS:
        raise UserError(f"The data has {len(labels)} entity types; the limit is {MAX_LABELS}.")
    label_by_name: dict[str, str] = {}
    for label in labels:
        if label in overrides:
            label_name = " ".join(
                overrides[label].replace(".", " ").split()
            )  # A dot ends a clause.
        else:
            parts = _PART.findall(_CAMEL_CASE_JOINT.sub(" ", label).lower())
            label_name = " ".join(_ABBREVIATIONS.get(part, part) for part in parts)
        if not label_name:
            raise UserError(
                f"The label {label!r} has no letter or digit. Rename it, or set LABEL_WORDS."
            )
        if label_name in label_by_name:
            raise build_name_collision_error(label_by_name[label_name], label, label_name)
        label_by_name[label_name] = label
    return {label: label_name for label_name, label in label_by_name.items()}


def check_label_overrides(overrides: Mapping[str, str], labels: Collection[str]) -> None:
    for label in overrides.keys() - set(labels):
        raise UserError(
            f"The data has no label {label!r} for LABEL_WORDS. {suggest(label, labels)}"
        )


def build_name_collision_error(first: str, second: str, label_name: str) -> UserError:
    return UserError(
        f"The labels {first!r} and {second!r} both read as {label_name!r} to the model. "
        "If they are one type, spell them alike; if not, rename one or set LABEL_WORDS."
    )
