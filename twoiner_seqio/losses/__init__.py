"""The loss terms and the training objective."""
