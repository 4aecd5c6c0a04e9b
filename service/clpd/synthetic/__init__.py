"""Synthetic plates, signs and scenes with exact corner labels. Images are BGR or BGRA uint8."""
