"""Encoded training rows, their folds, and bounded samples of them."""
