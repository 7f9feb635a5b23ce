"""Parsing raw values as numbers, dates, bands, ids and categories."""
