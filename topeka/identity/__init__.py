"""Identity resolution: hashing ids and contacts, linking ids into persons, and matching lists."""
