"""Running many images' tasks at once: queues, the memory budget and batching."""
