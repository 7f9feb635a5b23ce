"""The Prefect flows, which define only the order of the steps."""
