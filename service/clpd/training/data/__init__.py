"""Training samples: their labels, cache, sampling and batch loading."""
