"""Keeping a policy fitted to a log at least as good as the controller that wrote it."""
