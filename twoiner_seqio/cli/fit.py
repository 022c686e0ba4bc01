"""`twoiner fit`: an experiment on the user's files, with no gin file to write."""

import argparse

import gin

from twoiner_seqio.cli.read_flags import build_read_options
from twoiner_seqio.config.settings import Settings
from twoiner_seqio.corpus.reading import read_labelled, read_texts
from twoiner_seqio.errors import UserError

_MACROS = {
    "out": "MODEL_DIR",
    "backbone": "INITIAL_CHECKPOINT_PATH",
    "shots": "SHOTS",
    "seed": "RANDOM_SEED",
    "steps": "TRAIN_STEPS",
    "batch_size": "BATCH_SIZE",
    "attention": "ATTENTION",
    "predictor": "PREDICTOR",
    "lora_rank": "LORA_RANK",
    "student": "STUDENT",
}
# As defaults, so that a run that began with others resumes with those.
_DEFAULTS = {"predictor": "span", "keep_checkpoints": 1, "keep_optimizer_state": False}


def run(options: argparse.Namespace) -> None:
    macros = {
        macro: value
        for flag, macro in _MACROS.items()
        if (value := getattr(options, flag)) is not None
    }
    try:
        Settings.from_macros(macros)
    except UserError as error:
        flag = next(flag for flag, macro in _MACROS.items() if str(error).startswith(macro))
        raise UserError(
            str(error).replace(f"{_MACROS[flag]} =", f"--{flag.replace('_', '-')}")
        ) from error
    if options.student and not options.unlabelled:
        raise UserError("--student needs --unlabelled FILE, the text that it learns from.")
    # Read before the slow imports, so that an invalid file is reported at once.
    splits = {"train": read_labelled(options.train, build_read_options(options, "train"))}
    if options.test:
        splits["test"] = read_labelled(options.test, build_read_options(options, "train", "test"))
    if options.unlabelled:
        splits["unlabelled"] = read_texts(
            options.unlabelled, build_read_options(options, "train", "unlabelled")
        )

    from twoiner_seqio.cli import builtin_engine
    from twoiner_seqio.tasks.twoiner.tasks import register_ner

    macros["MIXTURE_OR_TASK_NAME"] = register_ner("fit", **splits)
    gin.parse_config([f"{macro} = {value!r}" for macro, value in macros.items()])
    builtin_engine.run("train", defaults=_DEFAULTS)
