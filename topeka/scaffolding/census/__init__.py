"""The Census Bureau's code lists, and the recognition of its person files."""
