"""Runs the migrations inside the transaction that `storage.database.connection` has opened."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"],
    version_table="topeka_format",
    transactional_ddl=True,
)
context.run_migrations()
