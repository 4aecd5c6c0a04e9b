"""Stored models: their manifests, tensor conventions and runtimes."""
