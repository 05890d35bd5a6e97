"""A linear policy as a file that runs without this package."""
