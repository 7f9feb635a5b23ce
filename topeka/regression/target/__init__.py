"""Preprocessing of the target: salary bands, missing-value codes and outliers."""
