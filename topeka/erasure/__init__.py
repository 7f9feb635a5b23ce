"""Erasure: tombstones, and their application to records, score files, campaigns and tables."""
