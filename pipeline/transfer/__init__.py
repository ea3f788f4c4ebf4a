"""`push` and `pull`: moving artifacts by digest."""
