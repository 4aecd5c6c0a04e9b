"""Scoring of models on labelled images, and the paired comparison of two models."""
