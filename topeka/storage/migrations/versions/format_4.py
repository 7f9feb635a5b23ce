"""Format 4: score files are Parquet, and opt-outs are recorded in the opt-out ledger.

The new score files are written before the transaction commits, and the old ones are deleted after
it, so a killed process leaves one complete set.
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import sqlalchemy as sa
from alembic import context, op

from topeka.storage.migrations.arrow_scores import convert_manifest
from topeka.storage.migrations.ledger_seed import seed_ledger
from topeka.storage.scores.parquet import get_score_directory

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.create_table(
        "topeka_opt_out_ledger",
        sa.Column("relation", sa.Text, primary_key=True),
        sa.Column("chunk_index", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    connection = op.get_bind()
    project = context.config.attributes["project"]
    old_manifest = json.loads(
        connection.execute(sa.text("SELECT published FROM topeka_state")).scalar_one()
    )
    new_manifest = convert_manifest(project, old_manifest) if old_manifest else {}
    if old_manifest:
        # The new generation prevents a concurrent run of an older release from publishing.
        new_manifest["generation"] = old_manifest["generation"] + 1
        sql = "UPDATE topeka_state SET published = :published, generation = :generation"
        values = {"published": json.dumps(new_manifest), "generation": new_manifest["generation"]}
        connection.execute(sa.text(sql), values)
    if old_manifest or (project.state_directory / "suppression").exists():
        with TemporaryDirectory(dir=get_score_directory(project)) as directory:
            seed_ledger(connection, project, old_manifest, new_manifest, Path(directory))
