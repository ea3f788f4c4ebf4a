"""The texts whose ids make a tokenizer's canary. Every lock holds their digest, so they can never change."""

CANARY_TEXTS = ("Plain words, and 一句中文。",)
