"""Upgrades the manifests of earlier run formats."""

from typing import Any

from twoiner_seqio.corpus.edge_symbols import find_edge_symbols

FORMAT_VERSION = 4
Fields = dict[str, Any]

# Each setting that is newer than release 0.1.0, with the value that describes a run from before it.
ADDED_SETTINGS: Fields = {
    "warmup_steps": None,
    "scale_learning_rate": False,
    "adam_betas": [0.9, 0.999],
    "max_gradient_norm": None,
    "optimizer": None,
    "z_loss": 0.0,
    "label_smoothing": 0.0,
    "loss_normalizing_factor": "NUM_REAL_TARGET_TOKENS",
    "use_hardware_rng": False,
    "avoid_own_examples": False,
    "swap_share": 0.0,
    "examples_in_prompt": 80,
    "self_training": False,
    "instructions": {},
    "predictor": "decoder",
    "span_loss_weight": 1.0,
    "agree_article": True,
    "fold_case": False,
    "lora_rank": 0,
    "student": None,
    "pseudo_masked_share": 1.0,
    "exhaustive_share": 0.0,
    "lowercase_share": 0.0,
    "fragment_share": 0.0,
}
# Release 0.1.0's defaults, but for `train_steps`, which came from the data.
_FORMAT_1_DEFAULTS: Fields = {
    "initial_checkpoint_path": "google/flan-t5-small",
    "shots": None,
    "train_on_validation": False,
    "random_seed": 0,
    "support_seed": None,
    "attention": "shared",
    "auxiliary_tasks": ["entity_extraction", "entity_typing", "type_extraction"],
    "auxiliary_ratio": 1.0,
    "examples_per_type": None,
    "examples_on_all_tasks": False,
    "label_words": {},
    "batch_size": 8,
    "sentences_per_row": 8,
    "learning_rate": 5e-4,
    "learning_rate_schedule": "linear",
    "dropout_rate": 0.1,
    "train_embeddings": False,
}


def migrate_manifest(fields: Fields) -> Fields:
    for version in range(fields["format_version"], FORMAT_VERSION):
        fields = {1: _migrate_format_1, 2: _migrate_format_2, 3: _migrate_format_3}[version](fields)
    added = {n: value for n, value in ADDED_SETTINGS.items() if n not in fields["experiment"]}
    return fields | {
        "format_version": FORMAT_VERSION,
        "experiment": fields["experiment"] | added,
        "defaulted": [*fields["defaulted"], *added],
    }


def _migrate_format_1(fields: Fields) -> Fields:
    """It does not say which settings were given, so those at their defaults count as not given."""
    experiment = fields["experiment"]
    unchanged = [name for name, value in _FORMAT_1_DEFAULTS.items() if experiment[name] == value]
    return fields | {"defaulted": [*unchanged, "train_steps"]}


def _migrate_format_2(fields: Fields) -> Fields:
    return fields | {"threshold": 0.0}


def _migrate_format_3(fields: Fields) -> Fields:
    """It has one schema, whatever its mixture, and its Examples are its only stored mentions."""
    schema, experiment = fields["schema"], fields["experiment"]
    edge_symbols = find_edge_symbols(text for text, _ in schema["examples"])
    schema = schema | {"edge_symbols": edge_symbols, "agree_article": True}
    if not schema["wordings"]:  # MetaNER's digests were of sentences from an earlier segmenter.
        experiment = experiment | {"training_data": None}
    others = {name: value for name, value in fields.items() if name != "schema"}
    schemas = {experiment["mixture_or_task_name"]: schema}
    return others | {"schemas": schemas, "experiment": experiment, "predictor": "decoder"}
