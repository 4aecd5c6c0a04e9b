"""Quadrilaterals and the rotated Gaussian. Independent of images and models."""
