"""Finds results whose arguments now mean other settings, since a gin file or a default changed."""

import pathlib
from collections.abc import Mapping

import gin

from launch.grid import Result, Run, Sweep
from twoiner_seqio.checkpoints.migrations import ADDED_SETTINGS
from twoiner_seqio.config import gin_files
from twoiner_seqio.config.macros import read_settings
from twoiner_seqio.config.settings import Settings
from twoiner_seqio.errors import UserError


def parse_run_settings(run: Run) -> Settings:
    import twoiner_seqio.tasks  # noqa: F401  Slow, but gin files call its functions.

    names = [a.removeprefix("--gin_file=") for a in run.arguments if a.startswith("--gin_file=")]
    bindings = map(gin_files.parse_binding_flag, run.arguments[len(names) :])
    search_paths = [".", str(gin_files.BUNDLED)]
    gin.clear_config()
    gin_files.check_files(names, search_paths)
    gin_files.parse(names, list(bindings), search_paths)
    return read_settings()


def check_current(sweep: Sweep, results: Mapping[str, Result], path: pathlib.Path) -> None:
    runs = {run.key: run for run in sweep.runs}
    for line, (key, result) in enumerate(results.items(), 1):
        if key in runs:
            settings = parse_run_settings(runs[key])
            settings = settings.with_defaults(settings.choose_predictor_defaults())
            now = settings.model_dump(mode="json")
            if now["train_steps"] is None:  # It follows from the data, which is not read here.
                del now["train_steps"]
            recorded = result["settings"]
            newer = {name: v for name, v in ADDED_SETTINGS.items() if name not in recorded}
            for name, value in (recorded | newer).items():
                if now.get(name, value) != value:
                    raise UserError(
                        f"{path}:{line}: this run had other settings ({name.upper()} was "
                        f"{value!r}, now {now[name]!r}). Delete its line and its directory to "
                        "repeat it, or set the old value in the sweep."
                    )
