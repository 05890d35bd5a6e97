"""The model for observations that repeat."""
