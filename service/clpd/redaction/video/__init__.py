"""Video redaction in two passes: track the plates, then paint the tracks."""
