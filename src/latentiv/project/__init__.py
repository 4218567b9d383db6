"""What surrounds the pipelines: typed parameters, the hooks that guard a run, and ways to run."""
