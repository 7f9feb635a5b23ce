"""Format 2: `topeka_forgotten` also holds hashes of contacts, which older releases would ignore.

The columns are unchanged. A sentence that could quote personal data is removed from the recorded
errors.
"""

import json
import re

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    connection = op.get_bind()
    select_sql = "SELECT id, summary FROM topeka_runs WHERE summary LIKE '%The nearest is %'"
    for run_id, summary_json in connection.execute(sa.text(select_sql)).all():
        summary = json.loads(summary_json)
        if "error" in summary:
            summary["error"] = re.sub(r"(?s) The nearest is '.*'\.", "", summary["error"])
        connection.execute(
            sa.text("UPDATE topeka_runs SET summary = :summary WHERE id = :run"),
            {"summary": json.dumps(summary), "run": run_id},
        )
