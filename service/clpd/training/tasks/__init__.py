"""The batches and the loss of each network."""
