"""Missing feature values: informative missingness, fallback models and wider intervals."""
