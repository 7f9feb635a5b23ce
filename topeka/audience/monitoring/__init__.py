"""Trends across scoring runs, and the non-fatal alerts that are derived from them."""
