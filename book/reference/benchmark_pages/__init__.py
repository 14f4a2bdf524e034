"""The sentences, charts and tables of the two benchmark pages, from `benchmarks/results/`."""
