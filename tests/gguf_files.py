"""Writes a SmolLM2 or SmolLM3 model as a GGUF file, for llama.cpp and Ollama."""

import json

import gguf

_KINDS = {"llama": (gguf.MODEL_ARCH.LLAMA, "smollm"), "smollm3": (gguf.MODEL_ARCH.SMOLLM3, "llama-bpe")}


def write_gguf(model, tokenizer, path, *, q8=False):
    """With `q8`, matrices are in llama.cpp's 8-bit format Q8_0. Otherwise everything is in float32."""
    config = model.config
    architecture, pre_tokenizer = _KINDS[config.model_type]
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture], use_temp_file=q8)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0 if q8 else gguf.LlamaFileType.ALL_F32)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    tokens = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    types = [gguf.TokenType.NORMAL] * len(tokens)
    for number, added in tokenizer.added_tokens_decoder.items():  # a reply keeps <think> only if it is no control token
        types[number] = gguf.TokenType.CONTROL if added.special else gguf.TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    writer.add_token_merges(
        [" ".join(pair) for pair in json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]]
    )
    if tokenizer.bos_token_id is not None:
        writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    head_width = config.hidden_size // config.num_attention_heads
    for name, weight in model.named_parameters():
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbouring pairs, and transformers halves
            weight = weight.view(-1, 2, head_width // 2, config.hidden_size).transpose(1, 2).reshape(weight.shape)
        form = gguf.GGMLQuantizationType.Q8_0 if q8 and weight.ndim == 2 else gguf.GGMLQuantizationType.F32
        content = gguf.quantize(weight.detach().float().numpy(), form)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), content, raw_dtype=form)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
