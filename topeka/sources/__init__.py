"""Reading files and SQL tables into data frames, split by split. `reading` is the entry point."""
