"""Formatting the sections of the commented topeka.toml that `topeka init` writes."""
