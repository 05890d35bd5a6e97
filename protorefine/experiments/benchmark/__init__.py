"""The benchmark that judges a change to learning. It runs on the machinery of `compare`."""
