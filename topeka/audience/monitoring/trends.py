"""Updating the measurements that `alerts.py` compares across scoring runs."""

from collections.abc import Mapping

from topeka.audience.monitoring.alerts import append_size
from topeka.audience.selection import Audience
from topeka.scoring.context import ScoringContext
from topeka.scoring.incremental import ScoredSource
from topeka.storage.manifest import Trends


def update_trends(
    context: ScoringContext, source: ScoredSource, audiences: Mapping[str, Audience], force: bool
) -> Trends:
    """Return the published trends with the current run's audience sizes and source age added.

    A new champion, a changed rule or `force` discards the audience's earlier sizes.
    """
    day, sizes = context.now.astimezone().date(), {}
    for name, audience in audiences.items():
        is_new_baseline = force or context.has_new_model or context.has_new_rule(name)
        history = () if is_new_baseline else context.manifest.trends.sizes.get(name, ())
        sizes[name] = append_size(history, day, audience.selected_count)
    timestamps = (file.modified_at for file in source.files.values() if file.modified_at)
    return Trends(
        scored_at=context.now, source_modified_at=max(timestamps, default=None), sizes=sizes
    )
