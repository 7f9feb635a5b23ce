"""Reporting how `topeka init` uses each consumer column, or why it does not."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from topeka.classification.classifier import ClassifiedColumn, Role
from topeka.config.consumers import Consumers
from topeka.config.headers import normalize_header
from topeka.consent.columns import list_consent_columns
from topeka.scaffolding.detection import exclusions
from topeka.scaffolding.features.selection import FeatureSelection
from topeka.scaffolding.preview import Preview
from topeka.scaffolding.rendering.section_lines import format_comment_list, format_exclusion_reasons


@dataclass(frozen=True)
class ColumnUsage:
    """The use of each consumer column, or the reason for its exclusion."""

    uses: dict[str, str]  # by header
    exclusion_reasons: dict[str, str]  # by header
    unknown_flags: list[str]  # the excluded yes/no columns

    def format_comments(self) -> Iterator[str]:
        """Yield TOML comment lines that list the columns, grouped by use or exclusion reason."""
        yield "# Every column of the consumer files:"
        headers_by_use: dict[str, list[str]] = {}
        for header, use in self.uses.items():
            headers_by_use.setdefault(use, []).append(header)
        for use, headers in headers_by_use.items():
            yield from format_comment_list(f"Used ({use}): ", headers)
        yield from format_exclusion_reasons(self.exclusion_reasons)


def build_column_usage(
    preview: Preview, consumers: Consumers, features: FeatureSelection, target: str
) -> ColumnUsage:
    """Return the use or the exclusion reason of every column in `preview`."""
    uses_by_key = _collect_uses(consumers, features)
    reasons_by_key = {
        normalize_header(name): reason for name, reason in features.exclusion_reasons.items()
    }
    usage = ColumnUsage({}, {}, [])
    for header, column in preview.classification.columns.items():
        if uses := uses_by_key.get(normalize_header(header)):
            usage.uses[header] = " and ".join(uses)
        elif column.role in (Role.EMAIL, Role.PHONE):
            usage.uses[header] = "matching opt-outs, and never exported"
        else:
            usage.exclusion_reasons[header] = _find_exclusion_reason(
                header, column, preview, reasons_by_key, target
            )
            if column.role is Role.FLAG or (column.is_ambiguous and column.role is not Role.NONE):
                usage.unknown_flags.append(header)
    return usage


def _collect_uses(consumers: Consumers, features: FeatureSelection) -> dict[str, list[str]]:
    """Return the uses of each consumer column, such as "id" or "feature", by normalized header."""
    pairs = [
        (header, key) for key in ("id", "email", "phone") for header in getattr(consumers, key)
    ]
    pairs += [
        (getattr(consumers, key), key) for key in ("age", "birth_date", "birth_year", "updated")
    ]
    pairs += [
        (consent_column.header, consent_column.setting)
        for consent_column in list_consent_columns(consumers)
    ]
    feature_headers = [
        candidate.consumers.column.name for candidate in features.candidates.values()
    ]
    if features.area:
        feature_headers += features.area.get_address_headers("consumers").values()
    uses: dict[str, list[str]] = {}
    for header, use in (*pairs, *((header, "feature") for header in feature_headers)):
        if header:
            uses.setdefault(normalize_header(header), []).append(use)
    return uses


def _find_exclusion_reason(
    header: str,
    column: ClassifiedColumn,
    preview: Preview,
    reasons_by_key: Mapping[str, str],
    target: str,
) -> str:
    if column.is_ambiguous and column.role is not Role.NONE:
        return "may be consent or an opt-out: name it in consent, opt_out or not_opt_out"
    if column.role is not Role.NONE:
        return str(column.role.value)
    if not (values := preview.columns.get(normalize_header(header))):
        is_repeated = header in preview.repeated_headers
        return "two columns have this name" if is_repeated else "not in every file"
    if not values.filled_count:
        return "empty"
    reason = reasons_by_key.get(normalize_header(header)) or exclusions.find_prohibition_reason(
        values, target
    )
    return reason or "matches no usable column of the training data"
