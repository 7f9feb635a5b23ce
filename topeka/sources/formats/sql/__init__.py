"""Reading SQL tables and queries."""
