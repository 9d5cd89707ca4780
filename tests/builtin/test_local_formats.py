"""How the `local` plugin chooses among a repository's files, and what it converts."""

import json
import struct

import gguf
import numpy as np
import pytest

from turnkeeper.builtin.local.catalog import UnusableModel, choose_gguf, choose_safetensors
from turnkeeper.builtin.local.convert import Checkpoint

PARTS = ["Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"]
FILES = ["README.md", "mmproj-F16.gguf", "m-BF16.gguf", "m.f16.gguf", "m-Q4_K_M.gguf", *PARTS[::-1]]

CONFIG = {
    "model_type": "llama",
    "vocab_size": 4,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "max_position_embeddings": 64,
    "rms_norm_eps": 1e-5,
}
TOKENIZER = {
    "pre_tokenizer": {"type": "ByteLevel"},
    "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]},
}
GRANITE = {
    "model_type": "granitemoehybrid",
    "layer_types": ["attention"],
    "num_local_experts": 0,
    "position_embedding_type": "rope",
    "shared_intermediate_size": 16,
    "attention_multiplier": 0.125,
    "embedding_multiplier": 12,
    "residual_multiplier": 0.25,
    "logits_scaling": 4,
}
GRANITE_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
STAGES = [{"type": "Split", "pattern": {"Regex": GRANITE_WORDS}}, {"type": "ByteLevel"}]
AS_GRANITE = {"config": GRANITE, "tokenizer": {"pre_tokenizer": {"pretokenizers": STAGES}}}
QUERY = np.repeat(np.arange(32, dtype=np.float32), 32).reshape(32, 32)


@pytest.mark.parametrize(
    ("choice", "chosen"),
    [
        ("", ["m-Q4_K_M.gguf"]),
        ("F16", ["m.f16.gguf"]),
        ("q8_0", PARTS),
        ("m-BF16.gguf", ["m-BF16.gguf"]),
        (PARTS[1], PARTS),
    ],
)
def test_a_choice_names_a_quantisation_or_a_file(choice, chosen):
    assert choose_gguf(FILES, choice) == chosen


def test_a_lone_file_needs_no_choice():
    assert choose_gguf(["odd.gguf", "mmproj.gguf"], "") == ["odd.gguf"]


def test_a_wrong_choice_lists_the_right_ones():
    with pytest.raises(UnusableModel, match="one of: BF16, Q4_K_M, Q8_0, f16"):
        choose_gguf(FILES, "Q4")


def test_pickled_weights_are_refused():
    with pytest.raises(UnusableModel, match="neither GGUF nor safetensors"):
        choose_safetensors(["config.json", "pytorch_model.bin"])


def checkpoint(
    folder, dtype="F32", config=(), tokenizer=(), template="{{ messages }}", part="self_attn.q_proj"
):
    data = {
        "F32": QUERY.tobytes(),
        "F16": QUERY.astype("<f2").tobytes(),
        "BF16": QUERY.view("<u2")[:, 1::2].tobytes(),
    }[dtype]
    tensor = {"dtype": dtype, "shape": QUERY.shape, "data_offsets": [0, len(data)]}
    header = json.dumps({f"model.layers.0.{part}.weight": tensor}).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + data)
    (folder / "config.json").write_text(json.dumps(CONFIG | dict(config)))
    (folder / "tokenizer.json").write_text(json.dumps(TOKENIZER | dict(tokenizer)))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    return Checkpoint(folder)


def converted(folder, name, **options):
    checkpoint(folder, **options).write(folder / "out.gguf")
    [tensor] = [each for each in gguf.GGUFReader(folder / "out.gguf").tensors if each.name == name]
    return gguf.dequantize(tensor.data, tensor.tensor_type)


@pytest.mark.parametrize("dtype", ["F32", "F16", "BF16"])
def test_each_heads_rotary_halves_are_interleaved(tmp_path, dtype):
    rows = converted(tmp_path, "blk.0.attn_q.weight", dtype=dtype)[:, 0].round().tolist()
    assert rows[:10] == [0, 4, 1, 5, 2, 6, 3, 7, 8, 12]


def test_llama_3_scaling_slows_only_the_long_waves(tmp_path):
    scaling = {
        "rope_type": "llama3",
        "factor": 8,
        "low_freq_factor": 1,
        "high_freq_factor": 4,
        "original_max_position_embeddings": 1024,
    }
    divisors = converted(tmp_path, "rope_freqs.weight", config={"rope_scaling": scaling})
    assert divisors[[0, 1, 3]].tolist() == [1, 1, 8]
    assert 1 < divisors[2] < 8


@pytest.mark.parametrize("dtype", ["F32", "BF16"])
@pytest.mark.parametrize(
    ("part", "name", "rows"),
    [
        ("shared_mlp.input_linear", "ffn_gate", range(16)),
        ("shared_mlp.input_linear", "ffn_up", range(16, 32)),
        ("shared_mlp.output_linear", "ffn_down", range(32)),
    ],
)
def test_granites_feed_forward_rows_go_to_gate_up_and_down(tmp_path, dtype, part, name, rows):
    values = converted(tmp_path, f"blk.0.{name}.weight", dtype=dtype, part=part, **AS_GRANITE)
    assert values.round().tolist() == QUERY[rows].tolist()


def test_granite_keeps_its_scales_its_width_and_its_way_to_split_text(tmp_path):
    checkpoint(tmp_path, **AS_GRANITE).write(tmp_path / "out.gguf")
    fields = gguf.GGUFReader(tmp_path / "out.gguf").fields
    expected = {
        "general.architecture": "granite",
        "tokenizer.ggml.pre": "dbrx",
        "granite.feed_forward_length": 16,
        "granite.attention.scale": 0.125,
        "granite.embedding_scale": 12,
        "granite.residual_scale": 0.25,
        "granite.logit_scale": 4,
    }
    assert {name: fields[name].contents() for name in expected} == expected


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"config": GRANITE | {"layer_types": ["mamba", "attention"]}}, "Mamba layers"),
        ({"config": GRANITE | {"num_local_experts": 64}}, "experts"),
        ({"config": GRANITE | {"position_embedding_type": "nope"}}, "no positions"),
        ({"config": GRANITE}, "kind of tokenizer"),
        ({"config": {"rope_scaling": {"type": "yarn"}}}, "yarn position scaling"),
        ({"config": {"quantization_config": {"bits": 4}}}, "quantised"),
        ({"tokenizer": {"pre_tokenizer": {"type": "Metaspace"}}}, "kind of tokenizer"),
        ({"template": None}, "no chat template"),
    ],
)
def test_what_would_convert_wrongly_is_refused(tmp_path, options, fault):
    with pytest.raises(UnusableModel, match=fault):
        checkpoint(tmp_path, **options)
