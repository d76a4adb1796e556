"""llama.cpp's own server, with the smallest chat model, as a real OpenAI-compatible peer."""

import json
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download

from antiphon.models import checkpoint
from bench import servers

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The model's own template has no place for tools.
TEMPLATE = """{% if tools %}<|im_start|>system
Call one of these tools: {{ tools | tojson }}<|im_end|>
{% endif %}{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content or '' }}{% for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


def serve(folder):
    convert(Path(snapshot_download(MODEL, allow_patterns=list(checkpoint.FILES))), path := folder / "model.gguf")
    port = servers.free_port()
    command = (
        f"llama-server --model {path} --port {port} --parallel 1 --ctx-size 2048 --threads 2 --metrics --log-disable"
    )
    return servers.program(command.split(), f"http://127.0.0.1:{port}", "/health")


def convert(source, path):
    weights, writer = checkpoint.Checkpoint(source), gguf.GGUFWriter(path, "llama")
    config, tokenizer = weights.config, json.loads((source / "tokenizer.json").read_bytes())
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    vocabulary, special = tokenizer["model"]["vocab"], {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens := sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges([one if isinstance(one, str) else " ".join(one) for one in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_chat_template(TEMPLATE)

    names, width = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"]).mapping, 64
    for name, (_, theirs) in names.items():
        if f"{name}.weight" in weights:
            tensor = weights[f"{name}.weight"]
            if name.endswith(("q_proj", "k_proj")):  # llama.cpp rotates neighbouring pairs, not halves
                tensor = tensor.reshape(-1, 2, width // 2, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
            writer.add_tensor(f"{theirs}.weight", tensor.astype(np.float16) if tensor.ndim > 1 else tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
