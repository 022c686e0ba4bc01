"""Chooses the class of experiment. No other module asks which method it has."""

import seqio

from twoiner_seqio.checkpoints.locating import find_model
from twoiner_seqio.config.settings import Mode, Settings
from twoiner_seqio.engine.experiments.base import Experiment
from twoiner_seqio.engine.experiments.metaner import MetaNerExperiment
from twoiner_seqio.engine.experiments.self_training import SelfTrainingExperiment
from twoiner_seqio.engine.experiments.twoiner import TwoinerExperiment
from twoiner_seqio.errors import UserError
from twoiner_seqio.prompts.twoiner import MAIN
from twoiner_seqio.tasks.metaner.tasks import EpisodeTask
from twoiner_seqio.tasks.registry import find_provider
from twoiner_seqio.tasks.tensorflow_setup import hide_accelerators
from twoiner_seqio.tasks.twoiner.data import UNLABELLED, Corpus
from twoiner_seqio.tasks.twoiner.tasks import NerMixture, NerTask


def open_experiment(settings: Settings, mode: Mode = "train") -> Experiment:
    hide_accelerators()
    if mode == "infer" and settings.infer_file:
        return TwoinerExperiment(_build_file_task(settings), settings, mode)
    provider = find_provider(settings)
    tasks = seqio.get_subtasks(provider)
    if any(isinstance(task, EpisodeTask) for task in tasks):
        return MetaNerExperiment(provider, settings, mode)
    has_text = any(
        isinstance(task, NerTask) and UNLABELLED in task.corpus.sources for task in tasks
    )
    self_trains = mode == "train" and (settings.self_training or has_text or settings.student)
    return (SelfTrainingExperiment if self_trains else TwoinerExperiment)(provider, settings, mode)


def _build_file_task(settings: Settings) -> seqio.Task:
    """A main task on INFER_FILE, for the run's member that MIXTURE_OR_TASK_NAME names."""
    model = settings.get_required("checkpoint_path")
    if not (run := find_model(model, settings.vocabulary).fine_tuned_run):
        raise UserError(f"INFER_FILE needs a run with labels of its own, and {model} has none.")
    name = settings.mixture_or_task_name
    if name in (None, run.experiment["mixture_or_task_name"]) or len(run.schemas) == 1:
        name = next(iter(run.schemas))
    run.get_schema(name)  # Raises if it is no member.
    mixture = NerMixture(Corpus(str(name), {settings.eval_split or "test": settings.infer_file}))
    return next(task for task in mixture.tasks if task.spec is MAIN)
