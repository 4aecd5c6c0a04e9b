"""The service's cameras: their file, and where their passes go."""
