"""A model on this host's devices, ready to predict under any number of prompts."""

import dataclasses
import functools
import logging
from collections.abc import Sequence

import jax
from jax.sharding import Mesh

from twoiner_seqio.checkpoints.loading import load_config, load_sharded_params
from twoiner_seqio.checkpoints.locating import ModelFiles
from twoiner_seqio.checkpoints.manifest import Manifest
from twoiner_seqio.config.settings import PredictorName
from twoiner_seqio.corpus.documents import Document
from twoiner_seqio.decoding.compiled import round_kernels
from twoiner_seqio.decoding.scheduler import Scheduler
from twoiner_seqio.decoding.search import Search
from twoiner_seqio.errors import UserError
from twoiner_seqio.inference.predictors import Predictor, check_predictor, needs_decoder
from twoiner_seqio.model.layers import RuntimeConfig
from twoiner_seqio.model.matmul import get_fastest_dtype
from twoiner_seqio.model.network import T5, Params
from twoiner_seqio.model.sharding import build_mesh, build_param_shardings
from twoiner_seqio.prompts.base import PromptTemplate
from twoiner_seqio.prompts.demonstrations import build_prompts
from twoiner_seqio.prompts.schema import Attention, get_label_offset
from twoiner_seqio.prompts.twoiner import TwoinerTemplate

# Prompts have few lengths, so that other examples find their programs compiled.
_IN_CONTEXT_PROMPT_MULTIPLE = 256
_log = logging.getLogger(__name__)


class LoadedModel:
    """A run's own attention wins over `attention`, and its beam size is the default."""

    def __init__(
        self,
        files: ModelFiles,
        beam_size: int | None = None,
        dtype: str | None = None,
        attention: Attention = "shared",
    ) -> None:
        run = files.manifest
        self.files, self._dtype = files, dtype
        self.beam_size = beam_size or (run.beam_size if run else 1)
        self.attention = run.get_schema().attention if run else attention
        self._reads_examples = bool(run) and not files.fine_tuned_run
        self._load_network = functools.cache(self._read_network)

    def load_fine_tuned(
        self, run: Manifest, member: str | None = None, predictor: PredictorName | None = None
    ) -> list[Predictor]:
        name, schema = predictor or run.predictor, run.get_schema(member)
        check_predictor(name, run.network, run.constrained, self.files.weights.parent)
        network, mesh, params = self._load_network(needs_decoder(name, schema))
        search = Search(network, schema.constraints, self.beam_size, run.constrained)
        template = TwoinerTemplate(schema, self.files.vocabulary)
        label_offset = get_label_offset(run.schemas, member)
        return [Predictor.build(name, template, search, mesh, params, label_offset)]

    def load_in_context(self, examples: Sequence[Document]) -> list[Predictor]:
        if not load_config(self.files).num_decoder_layers:
            raise UserError(f"{self.files.weights.parent} has no decoder, which examples need.")
        if not self._reads_examples:
            self._reads_examples = True  # One warning is enough.
            _log.warning(
                "This model was not pre-trained to read examples, so expect poor results. "
                "docs/metaner.md says how to make one that was."
            )
        prompts = build_prompts(examples, self.files.vocabulary, self.attention)
        return [*map(self._build_in_context_predictor, prompts)]

    def _build_in_context_predictor(self, template: PromptTemplate) -> Predictor:
        network, mesh, params = self._load_network(True)
        search = Search(network, template.schema.constraints, self.beam_size)
        prompt, suffixes = template.shared_prompt, template.label_suffix_tokens
        scheduler = Scheduler(search, mesh, params, prompt, suffixes, _IN_CONTEXT_PROMPT_MULTIPLE)
        return Predictor("decoder", template, scheduler)

    def _read_network(self, with_decoder: bool) -> tuple[T5, Mesh, Params]:
        """Late, so that an error in the examples is reported first."""
        config, dtype = load_config(self.files), self._dtype or get_fastest_dtype()
        config = dataclasses.replace(
            config, lora_rank=0, num_decoder_layers=config.num_decoder_layers * with_decoder
        )
        mesh = build_mesh(config, devices=jax.local_devices())
        network = T5(config, RuntimeConfig(dtype))
        params = load_sharded_params(self.files, network, build_param_shardings(network, mesh))
        return network, mesh, round_kernels(dtype, params)
