"""Finding and opening a source's inputs: globs, S3 objects, archives and compressed files."""
