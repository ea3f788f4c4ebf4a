"""Benchmarks. Each module here is one, with a `main(bench)`. `harness/` measures, and `contenders/` is what it runs."""
