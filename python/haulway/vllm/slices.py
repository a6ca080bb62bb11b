"""The slices of a checkpoint that one worker needs, and the memory in which it receives them.

That is the parameters themselves where the model's kernels use them as they were loaded. Otherwise
it is host memory, from which vLLM loads them as it would from a file.
"""

from collections.abc import Iterable, Iterator

import torch
from vllm.config.vllm import VllmConfig, set_current_vllm_config
from vllm.model_executor.layers.attention import is_deferred_attention_layer
from vllm.model_executor.layers.quantization.base_config import QuantizeMethodBase
from vllm.model_executor.layers.vocab_parallel_embedding import (
    UnquantizedEmbeddingMethod,
    VocabParallelEmbedding,
)
from vllm.model_executor.model_loader.reload import layerwise
from vllm.platforms import current_platform

from .. import weights
from ..errors import InvalidError
from . import ranks
from .releases import SINCE_34, logger
from .tracing import Box, Checkpoint, Trace, trace_loading

Pair = tuple[torch.Tensor, tuple[slice, ...]]
_PLAIN_METHODS = "NoneType", "UnquantizedLinearMethod", "UnquantizedEmbeddingMethod"
_PLAIN_EXPERTS = "TRITON", "BATCHED_TRITON"


def checkpoint_of(tickets: list[bytes]) -> Checkpoint:
    return {
        name: torch.empty(info.shape, dtype=getattr(torch, info.dtype), device="meta")
        for name, info in weights.describe(tickets).items()
    }


def _slices(box: Box) -> tuple[slice, ...]:
    return tuple(slice(*ends) for ends in box)


def _on_host(box: Box, dtype: torch.dtype) -> torch.Tensor:
    return torch.zeros([stop - start for start, stop in box], dtype=dtype, device="cpu")


def _only_derives(layer: torch.nn.Module) -> bool:
    """Whether its step after loading is known to leave the parameters as they are."""
    return isinstance(layer, VocabParallelEmbedding) or type(layer).__name__ == "MoERunner"


def _why_not_in_place(model: torch.nn.Module, config: VllmConfig, trace: Trace) -> str:
    offload = config.offload_config
    if not current_platform.is_cuda():
        return f"vLLM repacks weights on {current_platform.device_type}"
    if offload.uva.cpu_offload_gb or offload.prefetch.offload_group_size:
        return "weights are offloaded"
    if config.lora_config:
        return "LoRA wraps the layers"
    if trace.computes:
        return f"the model's loader uses {trace.computes}"
    for name, layer in model.named_modules():
        method = getattr(layer, "quant_method", None)
        experts = getattr(getattr(method, "unquantized_backend", None), "name", None)
        if is_deferred_attention_layer(layer) or isinstance(layer, QuantizeMethodBase):
            continue
        if type(method).__name__ not in _PLAIN_METHODS and experts not in _PLAIN_EXPERTS:
            return f"{name} is converted by {experts or type(method).__name__}"
        if hasattr(layer, "process_weights_after_loading") and not _only_derives(layer):
            return f"{type(layer).__name__} converts its weights"
    for *_, place in trace.copies:
        if not place.parameter.is_as_loaded():
            return f"{place.parameter.name} is converted"
    return ""


class Slices:
    """All workers of an engine make theirs together. `tensors` is for a weights.Subscriber."""

    def __init__(self, model: torch.nn.Module, config: VllmConfig, checkpoint: Checkpoint) -> None:
        if config.parallel_config.enable_eplb:
            raise InvalidError("Haulway cannot load weights while EPLB moves the experts about")
        self._model, self._config, self._checkpoint = model, config, checkpoint
        is_quantized = config.model_config.quantization is not None
        with set_current_vllm_config(config):
            self._trace = ranks.together(lambda: trace_loading(model, checkpoint, is_quantized))
        reason = max(ranks.gathered(_why_not_in_place(model, config, self._trace)))
        self.is_in_place = not reason
        self.equal_the_model = False
        self.tensors: dict[str, list[Pair]] = {}
        self._casts: list[tuple[torch.Tensor, torch.Tensor]] = []  # a parameter's part, its source
        ranks.together(self._use_parameters if self.is_in_place else self._use_host_memory)
        if reason:
            logger.info("Haulway receives weights in host memory, since %s", reason)
        elif self._casts:
            size = sum(source.nbytes for _, source in self._casts)
            logger.info(
                "Haulway receives weights in place, but for %d bytes that go through host memory "
                "because they are not published in the parameter's dtype",
                size,
            )
        else:
            logger.info("Haulway receives weights in place")

    def _use_parameters(self) -> None:
        for name, box, place in self._trace.copies:
            tensor, dtype = place.live(), self._checkpoint[name].dtype
            if tensor.dtype != dtype:
                self._casts.append((tensor, _on_host(box, dtype)))
                tensor = self._casts[-1][1]
            self.tensors.setdefault(name, []).append((tensor, _slices(box)))

    def _use_host_memory(self) -> None:
        for name, boxes in self._trace.boxes.items():
            dtype = self._checkpoint[name].dtype
            self.tensors[name] = [(_on_host(box, dtype), _slices(box)) for box in sorted(boxes)]

    def are_of(self, checkpoint: Checkpoint) -> bool:
        mine, other = (
            {name: (tensor.shape, tensor.dtype) for name, tensor in each.items()}
            for each in (self._checkpoint, checkpoint)
        )
        return mine == other

    def fill_from(self, wholes: Iterable[tuple[str, torch.Tensor]]) -> None:
        for name, whole in wholes:
            for tensor, slices in self.tensors.get(name, ()):
                tensor.copy_(whole[slices])

    def on_host(self) -> dict[str, list[Pair]]:
        """The model's weights. Those that it has on the GPU are copied."""
        if not self.is_in_place:
            return self.tensors
        copied: dict[str, list[Pair]] = {}
        for name, box, place in self._trace.copies:
            copied.setdefault(name, []).append((place.live().cpu(), _slices(box)))
        return copied

    def _wholes(self) -> Iterator[tuple[str, torch.Tensor]]:
        """Loaders take whole tensors, and may change them. Only this rank's part is filled in."""
        for name, pairs in self.tensors.items():
            whole = torch.empty_like(self._checkpoint[name], device="cpu")
            for tensor, slices in pairs:
                whole[slices] = tensor
            yield name, whole

    def load(self) -> None:
        """Into a model whose weights vLLM has yet to convert for its kernels."""
        if self.is_in_place:
            for place, value in self._trace.fills:
                place.live().fill_(value)
            for tensor, source in self._casts:
                tensor.copy_(source)
        else:
            self._model.load_weights(self._wholes())

    def _derive(self) -> None:
        """Some layers keep tensors that they compute from the weights, as MLA does."""
        if SINCE_34:
            from vllm.model_executor.model_loader.weight_utils import finalize_model_weights

            finalize_model_weights(self._model)
        else:
            for layer in filter(is_deferred_attention_layer, self._model.modules()):
                layer.process_weights_after_loading(self._config.model_config.dtype)

    def reload(self) -> None:
        """Into a model that has served."""
        model, model_config = self._model, self._config.model_config
        if self.is_in_place:
            self.load()
            self._derive()
        elif SINCE_34:
            from vllm.model_executor.model_loader.reload import lifecycle

            lifecycle.start_reload(model)
            self.load()
            lifecycle.finish_reload(model, model_config, self._config.device_config.device)
        else:
            layerwise.initialize_layerwise_reload(model)
            self.load()
            layerwise.finalize_layerwise_reload(model, model_config)
        if current_platform.is_cpu():
            # A head that is tied to the embedding loads nothing, but has a packed copy of its own.
            for layer in model.modules():
                if isinstance(getattr(layer, "quant_method", None), UnquantizedEmbeddingMethod):
                    layer.quant_method.process_weights_after_loading(layer)
