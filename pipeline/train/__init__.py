"""The trainer: a small reference loop for the built-in model or a Hugging Face one. It needs torch."""
