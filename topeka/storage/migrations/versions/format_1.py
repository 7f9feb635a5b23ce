"""Format 1: the first tables."""

from typing import Any

import sqlalchemy as sa
from alembic import context, op

revision = "1"
down_revision = None

TIME = sa.DateTime(timezone=True)
# Byte order is several times faster to index than a locale's collation.
ID = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def _build_required_columns(**types: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, column_type, nullable=False) for name, column_type in types.items()]


def _build_serial_id_column() -> sa.Column[int]:
    return sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)


def upgrade() -> None:
    for table in ("target_audience", "control_group"):
        op.create_table(
            table,
            *_build_required_columns(audience=ID, consumer_id=ID, predicted_salary=sa.Double),
            *_build_required_columns(salary_low=sa.Double, salary_high=sa.Double),
            sa.Column("chance", sa.Double),
            *_build_required_columns(model_version=sa.Integer, entered_at=TIME),
            sa.PrimaryKeyConstraint("audience", "consumer_id"),
            sqlite_with_rowid=False,
        )
    op.create_table(
        "audience_history",
        _build_serial_id_column(),
        *_build_required_columns(
            audience=ID, consumer_id=ID, change=sa.Text, reason=sa.Text, changed_at=TIME
        ),
    )
    op.create_table(
        "quarantine",
        *_build_required_columns(flow=sa.Text, source=sa.Text, row_number=sa.BigInteger),
        *_build_required_columns(column_name=sa.Text, reason=sa.Text),
    )
    op.create_table(
        "topeka_former_contacts",
        *_build_required_columns(audience=ID, retired_at=TIME, consumer_id=ID),
        sa.Column("email", sa.Text),
        sa.Column("phone", sa.Text),
    )
    op.create_table(
        "topeka_forgotten",
        sa.Column("digest", sa.Text, primary_key=True),
        *_build_required_columns(salt=sa.Text, bucket=sa.Integer),
    )
    op.create_table(
        "topeka_runs",
        _build_serial_id_column(),
        *_build_required_columns(flow=sa.Text, started_at=TIME, outcome=sa.Text),
        sa.Column("summary", sa.Text),
    )
    state = op.create_table(
        "topeka_state",
        *_build_required_columns(
            project=sa.Text, project_id=sa.Text, generation=sa.Integer, published=sa.Text
        ),
    )
    owner = context.config.attributes["owner"]
    op.bulk_insert(state, [{**owner, "generation": 0, "published": "{}"}])
