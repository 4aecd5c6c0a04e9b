"""From trained networks to a calibrated model directory."""
