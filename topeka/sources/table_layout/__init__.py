"""Detecting the rows of a table that are not records: footers, totals and repeated headers."""
