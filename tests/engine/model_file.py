"""Fetches SmolLM2-135M-Instruct (Hugging Face, Apache 2.0) and writes it as a GGUF file."""

import json
import re
import sys
from pathlib import Path

import gguf
import numpy as np
import safetensors
from huggingface_hub import snapshot_download

CACHE = Path(__file__).resolve().parents[2] / ".cache"
REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]


def read_json(path: Path) -> dict:
    return json.loads(path.read_bytes())


def add_shape(writer: gguf.GGUFWriter, config: dict) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: dict) -> None:
    tokenizer = read_json(folder / "tokenizer.json")
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(read_json(folder / "tokenizer_config.json")["chat_template"])


def from_bfloat16(tensor: dict) -> np.ndarray:
    """NumPy has no bfloat16, which is the upper half of a float32."""
    if tensor["dtype"] != "BF16":
        raise ValueError(f"expected BF16 weights, not {tensor['dtype']}")
    bits = np.frombuffer(tensor["data"], "<u2").astype(np.uint32) << 16
    return bits.view(np.float32).reshape(tensor["shape"])


def pair_rotary_rows(weights: np.ndarray, head_size: int) -> np.ndarray:
    """The checkpoint rotates a head's row i with row i + half; llama.cpp rotates neighbours."""
    within_head = np.arange(head_size).reshape(2, -1).T.ravel()
    head_starts = np.arange(0, len(weights), head_size)
    return weights[np.add.outer(head_starts, within_head).ravel()]


def add_weights(writer: gguf.GGUFWriter, folder: Path, config: dict) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, tensor in sorted(
        safetensors.deserialize((folder / "model.safetensors").read_bytes())
    ):
        weights = from_bfloat16(tensor)
        if re.search(r"\.[qk]_proj\.", name):
            weights = pair_rotary_rows(weights, head_size)
        if weights.ndim > 1:
            weights = weights.astype(np.float16)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weights)


def model_file() -> Path:
    """The GGUF file, made on first use."""
    path = CACHE / "smollm2-135m-instruct.gguf"
    if path.exists():
        return path
    print(f"\nDownloading {REPOSITORY} (270 MB) and converting it into {path}", file=sys.stderr)
    folder = Path(snapshot_download(REPOSITORY, allow_patterns=FILES, cache_dir=CACHE / "hub"))
    config = read_json(folder / "config.json")
    unfinished = path.with_suffix(".part")
    writer = gguf.GGUFWriter(unfinished, "llama")
    add_shape(writer, config)
    add_tokenizer(writer, folder, config)
    add_weights(writer, folder, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return unfinished.rename(path)


if __name__ == "__main__":
    print(model_file())
