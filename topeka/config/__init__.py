"""The settings in topeka.toml."""
