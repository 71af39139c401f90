"""Each module is one benchmark: `python -m benchmarks.<name>`. Each checks its results as it goes."""
