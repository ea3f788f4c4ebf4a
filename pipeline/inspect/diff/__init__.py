"""`diff`: what differs between two arms."""
