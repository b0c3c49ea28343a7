"""Training a picture classifier."""
