"""Tokenizers: from UTF-8 to ids, and back."""
