"""`t5x infer`: T5X's line for each window, with its document's index, fields and entities."""

import bisect
import json
from collections.abc import Sequence

import seqio
from etils import epath

from twoiner_seqio.engine.decoding import load_checkpoint, predict_examples
from twoiner_seqio.engine.experiments.base import Experiment
from twoiner_seqio.engine.run_directory import write_on_first_host
from twoiner_seqio.errors import UserError
from twoiner_seqio.inference.postprocessing import DecodedPrediction
from twoiner_seqio.prompts.twoiner import MAIN
from twoiner_seqio.tasks.twoiner.metrics import collect_entities
from twoiner_seqio.tasks.twoiner.sentences import list_shard_windows


def infer(experiment: Experiment, shard_index: int = 0) -> epath.Path:
    member, split, settings = (
        experiment.default_member,
        str(experiment.eval_split),
        experiment.settings,
    )
    if not 0 <= shard_index < settings.num_shards:
        raise UserError(
            f"--shard_id={shard_index} must be under NUM_SHARDS = {settings.num_shards}."
        )
    mesh, params = load_checkpoint(experiment)
    shard = seqio.ShardInfo(shard_index, settings.num_shards)
    dataset = member.main_task.get_dataset(
        settings.task_feature_lengths, split, shuffle=False, seed=0, shard_info=shard
    )
    examples = experiment.build_converter(pack=False)(dataset.cache()).as_numpy_iterator()
    predictions = predict_examples(experiment, member, mesh, params, examples, split)
    decoded = [(member.data.vocabulary.decode(tokens), aux) for tokens, aux in predictions]
    name = f"{member.main_task.name}-predict.jsonl-{shard.index:05}-of-{shard.num_shards:05}"
    write_predictions(experiment, shard, decoded, experiment.directory / name)
    write_on_first_host(experiment.directory / f"{name}.COMPLETED", b"")
    return experiment.directory / name


def write_predictions(
    experiment: Experiment,
    shard: seqio.ShardInfo,
    predictions: Sequence[DecodedPrediction],
    path: epath.Path,
) -> None:
    """Takes a prediction for each of the shard's windows. Both engines end here."""
    data, split = experiment.default_member.data, str(experiment.eval_split)
    indexed = list(zip(list_shard_windows(data, split, shard), predictions, strict=True))
    entities, lines = collect_entities(data, split, indexed), []
    for index, (text, _) in indexed:
        sentence, document_index = (
            data.get_windows(split)[index],
            data.get_document_indices(split)[index],
        )
        if sentence.window.is_bridge:  # Its entities go with the windows in which they start.
            continue
        document, document_entities = (
            data.get_documents(split)[document_index],
            entities[document_index],
        )
        start, end = (
            bisect.bisect_left(document_entities, o, key=lambda e: e.start)
            for o in sentence.window.output_span
        )
        (prompt, segment), target = data.sample_builder.build_sample(sentence, MAIN)
        line = {
            "inputs": {
                "inputs_pretokenized": (prompt.text + segment.text).strip(),
                "targets_pretokenized": target.text.strip(),
            },
            "prediction": text,
            "document": document_index,
            "entities": [
                entity.to_record(document.text) for entity in document_entities[start:end]
            ],
        }
        fields = {
            f"input_{name}" if name in line else name: v for name, v in document.fields.items()
        }
        lines.append(json.dumps(fields | line, default=str) + "\n")
    write_on_first_host(path, "".join(lines).encode())
