"""Families of tasks like those that users bring, each with a reference controller."""
