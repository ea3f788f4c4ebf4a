"""Object storage: inputs behind URLs, and moving artifacts by digest."""
