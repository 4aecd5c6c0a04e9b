"""Plate text: its alphabet, format patterns, and CTC decoding. Independent of images."""
