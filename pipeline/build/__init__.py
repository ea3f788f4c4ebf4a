"""Running the graph of stages: `prepare`, `verify` and `clean`."""
