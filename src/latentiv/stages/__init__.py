"""The first stage, and the second stages that estimate the effect."""
