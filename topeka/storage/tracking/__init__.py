"""MLflow: the tracking store, run logging, the model registry, and purging after an erasure."""
