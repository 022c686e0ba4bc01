import dataclasses
import functools
import gc
import io
import os
import shutil

os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ |= {"NO_GCE_CHECK": "true", "TPU_SKIP_MDS_QUERY": "1", "TF_CPP_MIN_LOG_LEVEL": "3"}
# The models are tiny, so compiling is most of the wait. That is for the tests' commands too.
os.environ |= {
    "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
    "XLA_FLAGS": "--xla_cpu_use_fusion_emitters=false",
}

import filelock
import gin
import hypothesis
import jax
import numpy as np
import pytest
import sentencepiece
from flax import traverse_util
from harness import (
    QUICKSTART,
    SHARED_DATA,
    TINY,
    TINY_CORPORA,
    TINY_MACROS,
    TINY_METANER,
    build_macro_flags,
    build_settings,
    run_command,
    train,
)
from tensorflow_datasets.core.utils import gcs_utils

from twoiner_seqio.checkpoints import huggingface
from twoiner_seqio.checkpoints.locating import find_model
from twoiner_seqio.corpus.reading import read_labelled
from twoiner_seqio.model.network import T5
from twoiner_seqio.model.parameters import initialize_params

gcs_utils._is_gcs_disabled = True  # For the tests' own TFDS data sets.
gc.set_threshold(100_000)  # As the commands do: tracing makes many objects, and few cycles.
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Files that start commands are the slow ones. They go first, so that no worker ends alone."""
    items.sort(key=lambda item: not {"run_command", "subprocess"} & vars(item.module).keys())


@pytest.fixture(scope="session")
def common_directory(tmp_path_factory):
    """The same for all of pytest's workers."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session")
def make_once(common_directory):
    """A directory that the first worker to ask for it fills."""

    def make(name, fill):
        directory, done = common_directory / name, common_directory / f"{name}.done"
        with filelock.FileLock(f"{directory}.lock"):
            if not done.exists():
                directory.mkdir(exist_ok=True)
                fill(directory)
                done.touch()
        return directory

    return make


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(common_directory):
    """Shared with the commands that the tests start."""
    directory = str(common_directory / "compiled")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = directory
    jax.config.update("jax_compilation_cache_dir", directory)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.fixture(autouse=True)
def empty_gin():
    yield
    gin.clear_config()


@pytest.fixture(scope="session")
def shared_data(tmp_path_factory):
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the public corpora: set TWOINER_DATA_DIR")
    import seqio

    os.environ["TWOINER_DATA_DIR"] = str(SHARED_DATA)
    seqio.set_tfds_data_dir_override(str(tmp_path_factory.mktemp("tfds")))
    return SHARED_DATA


@pytest.fixture(scope="session")
def t5_vocabulary():
    return find_model("google/flan-t5-small").vocabulary


def write_backbone(config, directory):
    """A random T5 in Hugging Face's layout, with a vocabulary of its own."""
    texts = [document.text for document in read_labelled(QUICKSTART / "train.jsonl")]
    texts += ["is a city. is a company. is a date. is a person. is a price. is an entity word."] * 9
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=model,
        vocab_size=config.vocab_size - 100,
        model_type="bpe",
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=-1,
        minloglevel=2,
    )
    (directory / "spiece.model").write_bytes(model.getvalue())
    params = jax.jit(initialize_params, static_argnums=0)(T5(config), jax.random.key(0))
    # At these scales it learns the form of a target in a few dozen steps, with tables frozen.
    scales = {"token_embedder": 6.0, "logits_dense": 3.0, "query": 0.3, "rel_embedding": 0.1}
    params = traverse_util.path_aware_map(
        lambda name, value: np.asarray(value) * next((scales[n] for n in name if n in scales), 1.0),
        params,
    )
    huggingface.write_checkpoint(directory, config, params)


@pytest.fixture(scope="session")
def tiny_backbone(make_once):
    return make_once("tiny", functools.partial(write_backbone, TINY))


@pytest.fixture(scope="session")
def shallow_backbone(make_once):
    """For tests in which it need learn nothing. One layer compiles in half the time."""
    config = dataclasses.replace(TINY, num_encoder_layers=1, num_decoder_layers=1, num_heads=2)
    return make_once("shallow", functools.partial(write_backbone, config))


@pytest.fixture(scope="session")
def tiny_macros(tiny_backbone):
    return TINY_MACROS | {"INITIAL_CHECKPOINT_PATH": str(tiny_backbone)}


@pytest.fixture(scope="session")
def shallow_macros(shallow_backbone):
    return TINY_MACROS | {"INITIAL_CHECKPOINT_PATH": str(shallow_backbone)}


@pytest.fixture(scope="session")
def tiny_training(tiny_macros, make_once):
    """Holds the `run`, `stdout` and `stderr` of one `t5x train`."""

    def run_training(directory):
        result = run_command(
            "t5x", "train", *build_macro_flags(tiny_macros, MODEL_DIR=directory / "run")
        )
        (directory / "stdout").write_text(result.stdout)
        (directory / "stderr").write_text(result.stderr)

    return make_once("trained", run_training)


@pytest.fixture(scope="session")
def tiny_run(tiny_training):
    return tiny_training / "run"


@pytest.fixture(scope="session")
def metaner_macros(tiny_backbone):
    from twoiner_seqio import register_metaner

    register_metaner("tiny_metaner", TINY_CORPORA)
    return TINY_METANER | {"INITIAL_CHECKPOINT_PATH": str(tiny_backbone)}


@pytest.fixture(scope="session")
def metaner_run(metaner_macros, tmp_path_factory):
    directory = tmp_path_factory.mktemp("metaner")
    train(build_settings(metaner_macros, MODEL_DIR=directory))
    return directory


@pytest.fixture
def tiny_run_copy(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "moved")


@pytest.fixture
def write_file(tmp_path):
    def write_content(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content
