"""Labels that a teacher model adds to the training data."""
