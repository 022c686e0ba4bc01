"""`twoiner fit|extract|score|convert|export`. Each imports only what it needs."""

import argparse
import importlib
import sys
from typing import NoReturn

from twoiner_seqio.cli import process
from twoiner_seqio.cli.read_flags import add_read_flags

_PREDICTORS = ("decoder", "span", "ensemble")


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="twoiner", description="Few-shot named-entity recognition."
    )
    commands = parser.add_subparsers(dest="command", required=True)

    def add_command(
        name: str, purpose: str, other_files: tuple[str, ...] | None = None
    ) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=purpose, description=purpose)
        if other_files is not None:
            add_read_flags(subparser, *other_files)
        return subparser

    add = add_command(
        "fit", "Train an extractor on a labelled file.", ("test", "unlabelled")
    ).add_argument
    add(
        "train",
        metavar="TRAIN",
        help="an annotation export or column file, or a directory of brat files",
    )
    add(
        "--out",
        required=True,
        metavar="DIR",
        help="the run's directory; repeat the command to resume",
    )
    add("--test", metavar="FILE", help="labelled text to score on at the end")
    add("--unlabelled", metavar="FILE", help="more text of the same kind, to self-train on")
    add(
        "--student",
        metavar="NAME",
        help="distil into a span model from this backbone; needs --unlabelled",
    )
    add(
        "--predictor",
        choices=_PREDICTORS,
        help="default: span; ensemble is slower and often more accurate",
    )
    add("--lora-rank", type=int, metavar="N", help="train and store only adapters of this rank")
    add("--backbone", metavar="NAME", help="the model to start from (default: google/flan-t5-base)")
    add(
        "--shots",
        type=int,
        metavar="K",
        help="train on about K mentions of each type (default: all)",
    )
    add("--seed", type=int, metavar="N")
    add("--steps", type=int, metavar="N", help="default: from the amount of data")
    add("--batch-size", type=int, metavar="N", help="sentences a step (default: 8)")
    add("--attention", choices=["shared", "full"], help="full is slower, but can be exported")

    add = add_command(
        "extract", "Write each input's entities as a JSON line, in order.", ("examples",)
    ).add_argument
    add("model", metavar="MODEL", help="a run's directory; with --examples, any model")
    add(
        "file",
        metavar="FILE|DIR",
        nargs="?",
        default="-",
        help="a text on each line, any format that fit reads, or a directory with a text in each "
        "file (default: standard input)",
    )
    add(
        "--examples",
        metavar="FILE",
        help="labelled sentences, whose types are extracted with no training",
    )
    add("--member", metavar="NAME", help="which corpus's labels, in a run trained on several")
    add("--predictor", choices=_PREDICTORS, help="default: the run's")
    add("--threshold", type=float, help="omit entities that score lower (default: the run's)")
    add("--beam-size", type=int, metavar="N", help="default: the run's")

    add = add_command(
        "score", "Compare predicted entities with labelled ones.", ("predicted",)
    ).add_argument
    add("gold", metavar="GOLD")
    add("predicted", metavar="PREDICTED")
    add("--json", action="store_true", help="print the scores as JSON")
    add("--html", metavar="FILE", help="also write a page that shows each error")

    add = add_command(
        "convert", "Write a file of any supported format as JSON lines.", ()
    ).add_argument
    add("file", metavar="FILE")

    add = add_command("export", "Write a model as a Hugging Face or T5X checkpoint.").add_argument
    add("model", metavar="MODEL")
    add("--to", required=True, choices=["hf", "t5x"])
    add("--out", required=True, metavar="DIR")
    return parser


def main() -> NoReturn:
    options = _build_parser().parse_args()
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    process.run(lambda: importlib.import_module(f"{__package__}.{options.command}").run(options))
