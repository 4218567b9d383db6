"""The search for curves and products, which every stage runs on its own targets."""
