"""Image decoding, conversion, resampling, drawing and encoding."""
