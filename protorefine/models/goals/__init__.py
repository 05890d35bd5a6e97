"""Tasks whose reward is a known function of an achieved and a desired goal."""
