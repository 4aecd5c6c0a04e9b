"""Redaction: finding the regions to hide in images and video, and painting over them."""
