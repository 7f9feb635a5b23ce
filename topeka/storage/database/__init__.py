"""The project's SQL tables in SQLite or PostgreSQL: connections, bulk loads and queries."""
