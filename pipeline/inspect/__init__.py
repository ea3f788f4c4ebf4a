"""Answers to questions about arms, each as plain data that a command renders or prints as JSON."""
