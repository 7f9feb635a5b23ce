"""Reading, ordering and writing the identity and consent columns of consumer records."""
