"""The pipeline's stages. Each takes a `Detections` table and returns a new one."""
