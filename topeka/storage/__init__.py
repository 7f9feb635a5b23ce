"""Persistent state: SQL tables, score files, the manifest, the ledger, campaigns and MLflow."""
