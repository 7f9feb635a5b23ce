"""One reader for each format. Each has a `read_rows` function that yields raw rows."""
