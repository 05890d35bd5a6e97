"""The algorithm: samples go in, and a linear policy comes out. Start at `update.py`."""
