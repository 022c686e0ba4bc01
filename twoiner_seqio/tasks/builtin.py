"""Registers the benchmarks, MetaNER's pre-training and the bundled quickstart corpus."""

import functools
import pathlib

from twoiner_seqio.tasks.datasets.benchmarks import BENCHMARKS, load_benchmark
from twoiner_seqio.tasks.datasets.pretraining import CORPORA
from twoiner_seqio.tasks.metaner.tasks import register_metaner
from twoiner_seqio.tasks.twoiner.tasks import register_ner

QUICKSTART = pathlib.Path(__file__).parent.parent / "quickstart"

register_ner("quickstart", train=QUICKSTART / "train.jsonl", test=QUICKSTART / "test.jsonl")
register_metaner("metaner", CORPORA)
for _name, _benchmark in BENCHMARKS.items():
    register_ner(
        _name,
        **{split: functools.partial(load_benchmark, _name, split) for split in _benchmark.files},
    )
