"""Decodes a member's SeqIO examples, on the built-in engine."""

from collections.abc import Iterable, Mapping

import numpy as np
from jax.sharding import Mesh

from twoiner_seqio.decoding.compiled import round_kernels
from twoiner_seqio.decoding.scheduler import Prediction, Query
from twoiner_seqio.engine import run_directory
from twoiner_seqio.engine.experiments.base import Experiment, Member
from twoiner_seqio.inference.predictors import Predictor
from twoiner_seqio.model.network import Params
from twoiner_seqio.model.sharding import build_mesh, build_param_shardings
from twoiner_seqio.progress import progress_bar


def load_checkpoint(experiment: Experiment) -> tuple[Mesh, Params]:
    """For `t5x eval` and `t5x infer`. It also describes the model in their output directory."""
    run_directory.check_report_directory(experiment.directory)
    mesh = build_mesh(experiment.config, experiment.settings.num_partitions)
    shardings = build_param_shardings(
        experiment.network, mesh, experiment.settings.shard_parameters
    )
    run_directory.write_model_info(experiment, shardings)
    run_directory.write_config(experiment)
    return mesh, experiment.load_params(shardings)


def predict_examples(
    experiment: Experiment,
    member: Member,
    mesh: Mesh,
    params: Params,
    examples: Iterable[Mapping[str, np.ndarray]],
    title: str,
) -> list[Prediction]:
    """Runs the converter's unpacked examples, less their padding, as `Extractor` would."""
    queries = [
        Query(
            np.trim_zeros(e["inputs"], "b").tolist(),
            e["copy_table"][e["copy_table"][:, 0] > 0],
            np.trim_zeros(e["word_lengths"], "b").tolist(),
        )
        for e in examples
    ]
    params = round_kernels(experiment.network.runtime.dtype, params)
    name, search = experiment.settings.predictor, experiment.build_search(member)
    predictor = Predictor.build(
        name, member.data.template, search, mesh, params, experiment.get_label_offset(member)
    )
    with progress_bar(title, "sentences", total=len(queries), leave=False) as bar:
        return predictor.predict_queries(queries, bar.update)
