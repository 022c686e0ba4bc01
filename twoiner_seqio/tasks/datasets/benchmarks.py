"""The public benchmarks, as TFDS data sets."""

import contextlib
import dataclasses
import hashlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

import filelock
import numpy as np
import platformdirs
import seqio
import tensorflow_datasets as tfds
from etils import epath

from twoiner_seqio.corpus.documents import Document, Entity
from twoiner_seqio.corpus.reading import read_labelled
from twoiner_seqio.errors import UserError
from twoiner_seqio.tasks.tensorflow_setup import disable_tfds_bucket

DATA_DIR_VARIABLE = "TWOINER_DATA_DIR"


@dataclasses.dataclass(frozen=True)
class Benchmark:
    credit: str
    homepage: str
    files: Mapping[str, str]  # By split.
    download_from: str | None = None
    # Each split's size and SHA-256.
    checksums: Mapping[str, tuple[int, str]] = dataclasses.field(default_factory=dict)

    def get_url(self, split: str) -> str:
        return f"{self.download_from}/{self.files[split]}"


_MIT = "https://groups.csail.mit.edu/sls/downloads"
_JOINT_SLU = "https://raw.githubusercontent.com/yvchen/JointSLU/master/data"
BENCHMARKS = {
    "mit_movie": Benchmark(
        "Liu et al. 2013",
        f"{_MIT}/movie/",
        {"train": "engtrain.bio", "test": "engtest.bio"},
        f"{_MIT}/movie",
        {
            "train": (1013492, "68d90d7b29bc7dbf54efce6dfddbcdcb685293a00eaf76cd48c3acb5d3b68fe8"),
            "test": (252636, "2ba7c6da2e5c1d897ebbcbcefad9e0f03eed41b183106e7f26b7f24b704282fd"),
        },
    ),
    "mit_restaurant": Benchmark(
        "Liu et al. 2013",
        f"{_MIT}/restaurant/",
        {"train": "restauranttrain.bio", "test": "restauranttest.bio"},
        f"{_MIT}/restaurant",
        {
            "train": (759757, "f51794247426c975e7701011d4dba668ac6b881358f162e2c2c10709f2d17b9b"),
            "test": (155722, "09809dd126a3781c4205d06e721752054e51a10b1c98f3495ef17cd723f25ce2"),
        },
    ),
    "atis": Benchmark(
        "Hemphill et al. 1990; Hakkani-Tür et al. 2016",
        "https://github.com/yvchen/JointSLU",
        {"train": "atis.train.w-intent.iob", "test": "atis.test.w-intent.iob"},
        _JOINT_SLU,
        {
            "train": (900059, "e0a1e3de978345b4fbfa4f2eefa8bb974460f0f7f38330e179ccaecc80d68178"),
            "test": (153924, "744bc272bce1c6a828df7b5580b47a4aee2ad2019e5d2376c348bea1c15f0d6e"),
        },
    ),
    "conll2003": Benchmark(
        "Tjong Kim Sang and De Meulder 2003",
        "https://www.clips.uantwerpen.be/conll2003/ner/",
        {"train": "eng.train", "validation": "eng.testa", "test": "eng.testb"},
    ),
    "wnut17": Benchmark(
        "Derczynski et al. 2017",
        "https://github.com/leondz/emerging_entities_17",
        {
            "train": "wnut17train.conll",
            "validation": "emerging.dev.conll",
            "test": "emerging.test.annotated",
        },
    ),
    "ncbi_disease": Benchmark(
        "Doğan, Leaman and Lu 2014",
        "https://github.com/spyysalo/ncbi-disease",
        {"train": "conll/train.tsv", "validation": "conll/devel.tsv", "test": "conll/test.tsv"},
    ),
    # Its development file stands in for the training file.
    "genia": Benchmark(
        "Kim et al. 2003",
        "http://www.geniaproject.org/genia-corpus",
        {"train": "dev.json", "test": "test.json"},
    ),
    "cadec": Benchmark(
        "Karimi et al. 2015; split of Dai et al. 2020",
        "https://data.csiro.au/dap/",
        {"train": "train.json", "validation": "dev.json", "test": "test.json"},
    ),
}


class TwoinerBenchmark(tfds.core.GeneratorBasedBuilder):
    """`twoiner_benchmark/NAME`: texts, and each entity's label and character spans."""

    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = tuple(tfds.core.BuilderConfig(name=name) for name in BENCHMARKS)

    @property
    def _name(self) -> str:
        return str(self.builder_config.name).split("-")[0]

    @property
    def url_infos(self) -> dict[str, Any]:
        """What TFDS checks each download against."""
        benchmark = BENCHMARKS[self._name]
        return {
            benchmark.get_url(split): tfds.download.checksums.UrlInfo(
                tfds.core.utils.Size(size), checksum, None
            )
            for split, (size, checksum) in benchmark.checksums.items()
        }

    def _info(self) -> tfds.core.DatasetInfo:
        benchmark = BENCHMARKS[self._name]
        fragments = tfds.features.Sequence({"entity": np.int32, "start": np.int32, "end": np.int32})
        features = {
            "text": tfds.features.Text(),
            "labels": tfds.features.Sequence(tfds.features.Text()),
            "fragments": fragments,
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description=f"Named entities labelled by {benchmark.credit}.",
            homepage=benchmark.homepage,
            features=tfds.features.FeaturesDict(features),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        paths = _find_local_files(self._name) or _download(self._name, dl_manager)
        # Read here, where TFDS does not wrap a reader's error in its own.
        return {
            split: self._generate_examples(read_labelled(path)) for split, path in paths.items()
        }

    def _generate_examples(self, documents: list[Document]) -> Iterator[tuple[int, dict[str, Any]]]:
        for key, document in enumerate(documents):
            fragments = [
                {"entity": index, "start": start, "end": end}
                for index, entity in enumerate(document.entities)
                for start, end in entity.fragments
            ]
            labels = [entity.label for entity in document.entities]
            yield key, {"text": document.text, "labels": labels, "fragments": fragments}


def find_local_file(name: str, page: str) -> epath.Path:
    """A file that the user must have put under $TWOINER_DATA_DIR, as `page` explains."""
    root = os.environ.get(DATA_DIR_VARIABLE)
    path = epath.Path(root or "", name).expanduser()
    if not root or not path.exists():
        location = path if root else f"DIR/{name}, and set {DATA_DIR_VARIABLE}=DIR"
        raise UserError(
            f"A data file was not found. Put it at {location}. {page} says where it is from."
        )
    return path


def _find_local_files(name: str) -> dict[str, epath.Path] | None:
    """The benchmark's files under $TWOINER_DATA_DIR; None if they are to be downloaded."""
    root, benchmark = os.environ.get(DATA_DIR_VARIABLE), BENCHMARKS[name]
    if not root and benchmark.download_from:
        return None
    paths = {
        split: epath.Path(root or "", name, file).expanduser()
        for split, file in benchmark.files.items()
    }
    if not root or not all(path.exists() for path in paths.values()):
        raise _build_missing_files_error(name, "was not found")
    return paths


def _download(name: str, manager: tfds.download.DownloadManager) -> dict[str, epath.Path]:
    benchmark = BENCHMARKS[name]
    try:
        return manager.download({split: benchmark.get_url(split) for split in benchmark.files})
    except tfds.download.download_manager.NonMatchingChecksumError as error:
        raise _build_missing_files_error(name, "was downloaded with the wrong checksum") from error
    except (OSError, tfds.download.DownloadError) as error:
        raise _build_missing_files_error(name, "could not be downloaded") from error


def _build_missing_files_error(name: str, reason: str) -> UserError:
    benchmark, root = BENCHMARKS[name], os.environ.get(DATA_DIR_VARIABLE)
    location = f"{root}/{name}/" if root else f"DIR/{name}/ and set {DATA_DIR_VARIABLE}=DIR"
    return UserError(
        f"The data set {name} {reason}. Put {', '.join(benchmark.files.values())} "
        f"(see {benchmark.homepage}) in {location}."
    )


def load_benchmark(name: str, split: str) -> list[Document]:
    """Prepares the data set if need be. Local files are named by content, so edits take effect."""
    if paths := _find_local_files(name):
        name += (
            "-" + hashlib.sha256(b"".join(p.read_bytes() for p in paths.values())).hexdigest()[:12]
        )
    # A job's hosts, or a sweep's jobs, may all be the first to ask.
    lock = filelock.FileLock(
        platformdirs.user_cache_path("twoiner", ensure_exists=True) / "tfds.lock"
    )
    # TFDS prints that it downloads, even if it does not.
    with lock, disable_tfds_bucket(), contextlib.redirect_stdout(None):
        config, directory = (
            tfds.core.BuilderConfig(name=name),
            seqio.utils._TFDS_DATA_DIR_OVERRIDE,
        )
        builder = TwoinerBenchmark(config=config, data_dir=directory)
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
    documents = []
    for example in builder.as_dataset(split=split).as_numpy_iterator():
        parts = list(
            zip(
                *(example["fragments"][key].tolist() for key in ("entity", "start", "end")),
                strict=True,
            )
        )
        entities = (
            Entity(
                tuple((start, end) for owner, start, end in parts if owner == index),
                label.decode(),
            )
            for index, label in enumerate(example["labels"])
        )
        documents.append(Document(example["text"].decode(), tuple(entities)))
    return documents
