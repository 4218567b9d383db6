"""Stage 5: a fit beside a simulation's truth, and beside a regression that ignores confounding."""
