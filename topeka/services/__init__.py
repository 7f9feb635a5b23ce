"""The Prefect, MLflow and worker processes that Topeka starts, and its requests to them."""
