"""Programs that the benchmarks time as whole processes. Each prints one JSON object as its last line."""
