"""MLflow: the store, the hook that records each pipeline run in it, and the logged model."""
