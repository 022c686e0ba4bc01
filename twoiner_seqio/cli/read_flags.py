"""The flags that say how to read a command's files."""

import argparse
import os

from twoiner_seqio.corpus.readers.formats import FORMAT_BY_EXTENSION, FORMATS
from twoiner_seqio.corpus.readers.records import ReadOptions

_HELP_BY_OPTION = {
    "format": f"one of {', '.join(FORMATS)} (default: from the extension and the signature)",
    "text_column": "the field of the text or the words; an index from 1 if there is no header",
    "label_column": "the field of the spans or the tags; an index from 1 if there is no header",
}


def add_read_flags(parser: argparse.ArgumentParser, *other_files: str) -> None:
    """Adds `--format` and the column flags, and `--NAME-format` etc. for each of `other_files`."""
    group = parser.add_argument_group("reading files")
    group.add_argument(
        "--skip-invalid",
        action="store_true",
        help="list invalid records, and continue without them",
    )
    for option, description in _HELP_BY_OPTION.items():
        flag = option.replace("_", "-")
        group.add_argument(f"--{flag}", metavar="NAME", help=description)
        for name in other_files:
            group.add_argument(
                f"--{name}-{flag}", metavar="NAME", help=f"the same, for the {name} file"
            )


def build_read_options(
    arguments: argparse.Namespace, main_file: str, other_file: str | None = None
) -> ReadOptions:
    """The options for the argument `main_file`, or for `other_file` if that is given.

    Another file inherits the main file's flags if it has the same extension.
    """
    values = {option: getattr(arguments, option) for option in _HELP_BY_OPTION}
    if other_file:
        main_extension, extension = (
            os.path.splitext(getattr(arguments, name))[1].lower()
            for name in (main_file, other_file)
        )
        is_extract_output = (
            other_file == "predicted" and FORMAT_BY_EXTENSION.get(extension) == "json"
        )
        if extension != main_extension or is_extract_output:
            # `extract` uses no labels but those of its examples.
            values = {"label_column": values["label_column"]} if other_file == "examples" else {}
        for option in _HELP_BY_OPTION:
            values[option] = getattr(arguments, f"{other_file}_{option}") or values.get(option)
    return ReadOptions(
        **values, skip_invalid=arguments.skip_invalid, keep_trailing_negatives=other_file == "test"
    )
