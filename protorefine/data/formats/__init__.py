"""Transitions in tables, NPZ and Minari."""
