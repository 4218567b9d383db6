"""`LatentIV`: its options, the order of its steps, and the questions that it answers."""
