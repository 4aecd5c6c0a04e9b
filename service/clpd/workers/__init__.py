"""Running tasks in worker processes, so that the GIL does not limit throughput."""
