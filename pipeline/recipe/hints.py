"""What to say of an unknown key. Words from other tools look like no key of ours, or like the wrong one."""

from collections.abc import Collection

from stages.errors import nearest

# Our key, the table that takes it, and what other tools call it.
_KNOWN_AS = [
    ("context", "an arm", "max_length max_len seq_len seq_length sequence_len sequence_length max_seq_len "
     "max_seq_length block_size cutoff_len context_length ctx n_ctx"),
    ("epochs", "an arm", "num_epochs num_train_epochs n_epochs max_epochs"),
    ("targets", "an arm", "tokens max_tokens num_tokens total_tokens train_tokens budget"),
    ("mix", "an arm", "datasets dataset mixture blend"),
    ("seed", "an arm", "data_seed random_seed shuffle_seed"),
    ("tokenizer", "an arm", "tokenizer_name tokenizer_path"),
    ("weight", "a mix entry", "probability proportion ratio"),
    ("passes", "a mix entry", "repeat repeats upsample"),
    ("documents", "a mix entry", "max_samples num_samples samples limit"),
    ("files", "a source", "path paths data_files data_path glob train_file"),
    ("text", "a source", "text_field text_column text_key dataset_text_field column"),
    ("validation", "a source", "val_size val_set_size test_size validation_split eval_size"),
    ("train_on", "a source", "train_on_inputs train_on_prompt assistant_only_loss completion_only_loss roles_to_train"),
    ("template_args", "a source", "chat_template_kwargs"),
    ("where", "a source", "filter filters"),
    ("license", "a source", "licence"),
    ("chat_template", "a tokenizer", "chat_template_jinja"),
    ("learning_rate", "[train]", "lr max_lr peak_lr"),
    ("final_learning_rate", "[train]", "min_lr final_lr"),
    ("schedule", "[train]", "lr_scheduler lr_scheduler_type lr_schedule scheduler"),
    ("steps", "[train]", "max_steps max_iters num_steps train_steps iters"),
    ("warmup_steps", "[train]", "warmup warmup_iters"),
    ("batch_size", "[train]", "global_batch_size per_device_train_batch_size micro_batch_size bs"),
    ("accumulation", "[train]", "gradient_accumulation_steps grad_accum accumulate_grad_batches"),
    ("clip", "[train]", "max_grad_norm grad_clip gradient_clip_val"),
    ("layout", "[train]", "packing sample_packing group_by_length"),
    ("model", "[train]", "model_name model_name_or_path base_model"),
    ("milestones", "[train]", "eval_steps save_steps eval_interval"),
    ("keep_checkpoints", "[train]", "save_total_limit"),
    ("layers", "[train]", "n_layer n_layers num_layers num_hidden_layers"),
    ("heads", "[train]", "n_head n_heads num_heads num_attention_heads"),
    ("width", "[train]", "n_embd d_model dim hidden_size"),
    ("attention", "[train]", "attn_implementation"),
]  # fmt: skip


def key_hint(word: str, keys: Collection[str]) -> str:
    """A sentence that leads from an unknown key to ours, which may belong in another table than that of `keys`."""
    spelled = word.lower().replace("-", "_")
    for key, table, others in _KNOWN_AS:
        if spelled == key or spelled in others.split():
            if key in keys:
                return f"Did you mean `{key}`?"
            if spelled != key or not any(found.startswith(key) for found in keys):
                return f"Did you mean `{key}`? It is a key of {table}."
    return nearest(word, keys)
