"""From the user's features to a few dozen clean columns."""
