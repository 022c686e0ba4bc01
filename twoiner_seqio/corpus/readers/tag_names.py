"""Names for integer tags."""

import json
from collections.abc import Mapping, Sequence

from etils import epath

from twoiner_seqio.corpus.readers.records import InvalidRecordError, Source
from twoiner_seqio.errors import UserError

_FILE_NAMES = ("label.json", "labels.json", "label2id.json", "id2label.json")


def resolve_tags(tags: Sequence[str | int], key: str, source: Source) -> list[str]:
    if not all(isinstance(tag, int) or tag.isdecimal() for tag in tags):
        if number := next((tag for tag in tags if isinstance(tag, int) and tag), None):
            raise InvalidRecordError(f"{key} holds the number {number} among the names of tags")
        return [str(tag).strip() for tag in tags]
    names = source.load_tag_names(key)
    if not names:
        raise InvalidRecordError(
            f"the tags are numbers in {key}, and nothing names them. Write their names, or put a "
            'label.json such as ["O", "B-PER", "I-PER"] beside the file'
        )
    indices = [int(tag) for tag in tags]
    for index in indices:
        if index not in (names if isinstance(names, Mapping) else range(len(names))):
            raise InvalidRecordError(
                f"the tag {index} in {key} is not among the {len(names)} tag names"
            )
    return [names[index] for index in indices]


def load_tag_names(path: epath.Path | None) -> Mapping[int, str]:
    """Reads the file beside `path` that names its integer tags, if there is one."""
    if path is None:
        return {}
    specific = [
        p for p in path.parent.glob("*.label*.json") if path.name.startswith(p.name.split(".")[0])
    ]
    candidates = (*sorted(specific, reverse=True), *(path.parent / name for name in _FILE_NAMES))
    names_path = next((candidate for candidate in candidates if candidate.exists()), None)
    if names_path is None:
        return {}
    try:
        names = json.loads(names_path.read_bytes())
        if isinstance(names, list):
            return {index: str(name) for index, name in enumerate(names)}
        return dict((b, a) if isinstance(b, int) else (int(a), str(b)) for a, b in names.items())
    except (ValueError, AttributeError) as error:
        raise UserError(
            f"{names_path} is neither a list of tags nor a map from tags to numbers."
        ) from error
