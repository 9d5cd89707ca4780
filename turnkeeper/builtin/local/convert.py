"""Turns a Llama or Granite safetensors checkpoint into a GGUF file with 8-bit weights."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray

from .catalog import UnusableModel

Floats = NDArray[np.float32]
Splitters = Mapping[tuple[str, ...], str]

_INSTEAD = "Name a repository with GGUF files instead; most models have one, ending in -GGUF"

_LLAMA_3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

# llama.cpp has its ways of splitting text built in, by name. A wrong one would give a model that
# runs but writes badly, so any other is refused.
_SPLITTERS: Splitters = {
    ("ByteLevel",): "gpt-2",
    ("Digits", "ByteLevel"): "smollm",
    (_LLAMA_3_WORDS, "ByteLevel"): "llama-bpe",
}
_GRANITE_SPLITTERS: Splitters = {(_LLAMA_3_WORDS, "ByteLevel"): "dbrx"}


class Checkpoint:
    """A folder in the hub's layout. Only `write` needs the weights to be there."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._config = config = json.loads((folder / "config.json").read_bytes())
        self._granite = _is_granite(config)
        self._rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
        self._rope_type = self._rope.get("rope_type") or self._rope.get("type") or "default"
        if self._rope_type not in ("default", "llama3"):
            raise UnusableModel(
                f"its {self._rope_type} position scaling is not converted. {_INSTEAD}"
            )
        if config.get("quantization_config") or config.get("hidden_act", "silu") != "silu":
            raise UnusableModel(f"it is a quantised or altered model. {_INSTEAD}")
        tokenizer = folder / "tokenizer.json"
        self._tokenizer = json.loads(tokenizer.read_bytes()) if tokenizer.exists() else {}
        splitters = _GRANITE_SPLITTERS if self._granite else _SPLITTERS
        self._splitter = _splitter(self._tokenizer, splitters)
        self._special = gguf.SpecialVocab(folder, load_merges=True, n_vocab=config["vocab_size"])
        if not self._special.chat_template:
            raise UnusableModel("it has no chat template. Name its Instruct or Chat version")
        self._heads: int = config["num_attention_heads"]
        self._key_heads: int = config.get("num_key_value_heads") or self._heads
        self._head_size: int = config.get("head_dim") or config["hidden_size"] // self._heads
        self._theta = float(self._rope.get("rope_theta") or config.get("rope_theta") or 10_000)

    def write(self, target: Path) -> None:
        """Convert one tensor at a time, so that the model need not fit in memory."""
        writer = gguf.GGUFWriter(target, "granite" if self._granite else "llama")
        self._describe_shape(writer)
        self._describe_vocabulary(writer)
        computed = self._computed_tensors()
        stored = self._stored_tensors()
        for name, values in computed.items():
            writer.add_tensor_info(name, values.shape, values.dtype, values.nbytes)
        for name, tensor in stored.items():
            kind = _storage(tensor.shape)
            size = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, kind))
            writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size, kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for values in computed.values():
            writer.write_tensor_data(values)
        for name, tensor in stored.items():
            values = self._arranged(name, _floats(tensor))
            writer.write_tensor_data(gguf.quantize(values, _storage(tensor.shape)))
        writer.close()

    def _describe_shape(self, writer: gguf.GGUFWriter) -> None:
        config = self._config
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        writer.add_vocab_size(config["vocab_size"])
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        width = "shared_intermediate_size" if self._granite else "intermediate_size"
        writer.add_feed_forward_length(config[width])
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_head_count(self._heads)
        writer.add_head_count_kv(self._key_heads)
        writer.add_key_length(self._head_size)
        writer.add_value_length(self._head_size)
        writer.add_rope_dimension_count(self._head_size)
        writer.add_rope_freq_base(self._theta)
        if self._granite:
            writer.add_attention_scale(config["attention_multiplier"])
            writer.add_embedding_scale(config["embedding_multiplier"])
            writer.add_residual_scale(config["residual_multiplier"])
            writer.add_logit_scale(config["logits_scaling"])

    def _describe_vocabulary(self, writer: gguf.GGUFWriter) -> None:
        kinds = gguf.TokenType
        # The embedding table may be padded beyond the last token.
        tokens = [(f"[PAD{index}]", kinds.UNUSED) for index in range(self._config["vocab_size"])]
        for text, index in self._tokenizer["model"]["vocab"].items():
            tokens[index] = text, kinds.NORMAL
        for added in self._tokenizer.get("added_tokens", ()):
            kind = kinds.CONTROL if added["special"] else kinds.USER_DEFINED
            tokens[added["id"]] = added["content"], kind
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(self._splitter)
        writer.add_token_list([text for text, _ in tokens])
        writer.add_token_types([kind for _, kind in tokens])
        self._special.add_special_token.setdefault("bos", False)
        self._special.add_to_gguf(writer, quiet=True)

    def _stored_tensors(self) -> dict[str, LocalTensor]:
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, self._config["num_hidden_layers"])
        found = {}
        for file in sorted(self._folder.glob("*.safetensors")):
            for name, tensor in _as_llama(SafetensorsLocal(file).tensors).items():
                if name.endswith(".inv_freq"):  # derived from the configuration
                    continue
                known = names.get_name(name, try_suffixes=(".weight", ".bias"))
                if not known or tensor.dtype not in ("BF16", "F16", "F32"):
                    raise UnusableModel(
                        f"its {tensor.dtype} tensor {name} is not converted. {_INSTEAD}"
                    )
                found[known] = tensor
        return found

    def _computed_tensors(self) -> dict[str, Floats]:
        if self._rope_type != "llama3":
            return {}
        # Llama 3 slows its long waves by `factor`, leaves the short ones, and blends in between.
        low, high = self._rope["low_freq_factor"], self._rope["high_freq_factor"]
        exponents = np.arange(0, self._head_size, 2) / self._head_size
        wavelengths = 2 * math.pi * self._theta**exponents
        turns = self._rope["original_max_position_embeddings"] / wavelengths
        kept = np.clip((turns - low) / (high - low), 0, 1)
        divisors = 1 / (kept + (1 - kept) / self._rope["factor"])
        return {"rope_freqs.weight": divisors.astype(np.float32)}

    def _arranged(self, name: str, values: Floats) -> Floats:
        # The hub keeps each head's rotary pairs in two halves; llama.cpp wants them side by side.
        heads = {"attn_q": self._heads, "attn_k": self._key_heads}.get(name.split(".")[-2])
        if not heads:
            return values
        return values.reshape(heads, 2, -1, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)


def _is_granite(config: dict[str, Any]) -> bool:
    """Whether it is Granite 4 rather than Llama. Anything else is refused."""
    family = config.get("model_type", "unknown")
    if family == "llama":
        return False
    if family != "granitemoehybrid":
        raise UnusableModel(
            f"only Llama and Granite 4 models are converted, and its type is {family}. {_INSTEAD}"
        )
    # Without what the type's name promises, it is a Llama with four scales.
    if (
        set(config.get("layer_types") or ()) != {"attention"}
        or config.get("num_local_experts")
        or config.get("position_embedding_type") != "rope"
    ):
        raise UnusableModel(
            f"it is a Granite with Mamba layers, experts or no positions. {_INSTEAD}"
        )
    return True


def _as_llama(tensors: dict[str, LocalTensor]) -> dict[str, LocalTensor]:
    """Granite has its own names for a layer's feed-forward part, and stacks two of its matrices."""
    found = {}
    for name, tensor in tensors.items():
        if "shared_mlp.input_linear" not in name:
            found[name.replace("shared_mlp.output_linear", "mlp.down_proj")] = tensor
            continue
        shape, whole = (tensor.shape[0] // 2, *tensor.shape[1:]), tensor.data_range
        size = whole.size // 2
        for index, part in enumerate(("mlp.gate_proj", "mlp.up_proj")):
            half = replace(whole, offset=whole.offset + index * size, size=size)
            found[name.replace("shared_mlp.input_linear", part)] = replace(
                tensor, shape=shape, data_range=half
            )
    return found


def _splitter(tokenizer: dict[str, Any], splitters: Splitters) -> str:
    whole = tokenizer.get("pre_tokenizer") or {}
    stages = whole.get("pretokenizers", [whole])
    shape = tuple(stage.get("pattern", {}).get("Regex") or stage.get("type") for stage in stages)
    if tokenizer.get("model", {}).get("type") != "BPE" or shape not in splitters:
        raise UnusableModel(f"its kind of tokenizer is not converted. {_INSTEAD}")
    return splitters[shape]


def _storage(shape: tuple[int, ...]) -> gguf.GGMLQuantizationType:
    fits_blocks = len(shape) == 2 and shape[1] % 32 == 0
    return gguf.GGMLQuantizationType.Q8_0 if fits_blocks else gguf.GGMLQuantizationType.F32


def _floats(tensor: LocalTensor) -> Floats:
    raw = np.asarray(tensor.mmap_bytes())
    if tensor.dtype == "BF16":  # the upper half of a float32; numpy has no such type
        return (raw.view("<u2").astype(np.uint32) << 16).view(np.float32).reshape(tensor.shape)
    return (
        raw.view("<f2" if tensor.dtype == "F16" else "<f4").astype(np.float32).reshape(tensor.shape)
    )
