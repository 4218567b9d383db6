"""What every stage builds on: samples, seeds, limits, moment tests and atomic writes."""
