"""Tables that give images their labels: for split lists, the benchmarks and `fit` alike."""
