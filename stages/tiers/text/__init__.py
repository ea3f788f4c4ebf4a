"""Text as the filters compare it: words, runs of words, and measures. No tokenizer has a say."""
