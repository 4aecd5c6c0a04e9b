"""Composing and degrading training scenes."""
