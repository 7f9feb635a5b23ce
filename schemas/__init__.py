"""The schemas and validation rules of source rows, score files and published members."""
