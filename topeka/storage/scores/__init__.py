"""Score files: their Parquet storage, their compaction, and queries over their records."""
