"""Supervised examples: from a dialogue, through its template, to ids and a mask."""
