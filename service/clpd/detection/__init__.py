"""The detection pipeline: its stages, their configuration, and their results."""
