"""Format 3: PostgreSQL can publish every table for logical replication.

A published table without a primary key rejects updates unless its replica identity is the full row.
This format also adds campaigns, which an older release would not cover in an erasure.
"""

from alembic import op

revision = "3"
down_revision = "2"


def upgrade() -> None:
    if op.get_bind().dialect.name == "postgresql":
        for table in ("quarantine", "topeka_former_contacts", "topeka_state"):
            op.execute(f"ALTER TABLE {table} REPLICA IDENTITY FULL")
