"""Starting a project: the synthetic sample, recipes for users' data, and making tokenizers."""
