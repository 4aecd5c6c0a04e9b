"""Batch jobs: `clpd detect` and `clpd redact` over any number of files."""
