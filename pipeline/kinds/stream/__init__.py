"""Arms whose rows are drawn with replacement from sequences laid end to end."""
