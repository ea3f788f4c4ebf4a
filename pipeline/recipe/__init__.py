"""The recipe: its schema, reading it with errors that name the key, and resolving one arm from it."""
