"""One module for each foreign protocol."""
