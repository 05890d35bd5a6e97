"""What looks wrong with a task or a fit, read from the samples, the policy and its model."""
