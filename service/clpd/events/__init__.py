"""The event store: durable plate events, their history, visits and retention."""
