"""Format run summaries for the terminal, for Prefect artifacts and for MLflow run names."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

from topeka.config.project import Project
from topeka.formatting import (
    format_count,
    format_filled_shares,
    format_missing_opt_outs,
    format_person_count,
    format_row_counts,
    format_suppressed,
    format_suppression_matches,
    format_unclear_consent,
    format_unseen_values,
)
from topeka.numerals import format_amount
from topeka.storage.files import SCORING

LABEL_WIDTH = 10  # the width of the label at the start of each line


def format_training_summary(summary: dict[str, Any]) -> list[str]:
    """Return the lines that describe a retraining: rows, equation, accuracy and decision."""
    metrics = summary["metrics"]
    (row_count_line, *decision_lines) = format_training_outcome(summary)
    lines = [
        row_count_line,
        f"Equation  {summary['equation']}",
        f"          converged in {format_count(summary['steps'], 'step')}",
        *_format_accuracy(summary),
    ]
    if "would_promote" in summary and metrics["r2_cv"] is not None:
        lines.append(f"All rows  R² {metrics['r2_cv']:.3f}, cross-validated")
    return lines + decision_lines


def format_training_outcome(summary: dict[str, Any]) -> list[str]:
    """Return the lines about a retraining's row counts, promotion decision and deleted models.

    They omit the equation and the accuracy lines of `format_training_summary`.
    """
    return [
        f"Training  {format_row_counts(summary['rows'])}",
        f"Model     version {summary['model_version']}, {_format_promotion_outcome(summary)}. "
        f"{summary['reason']}",
        *_format_erasure(summary),
    ]


def _format_erasure(summary: dict[str, Any]) -> list[str]:
    """Return the lines about the models that were deleted or retained after an erasure."""
    erasure, sentences = summary["erasure"], []
    if run_count := erasure["purged_runs"]:
        deleted_versions = erasure["deleted_versions"]
        versions_text = f" ({_format_versions(deleted_versions)})" if deleted_versions else ""
        sentences.append(
            f"Deleted the models and coefficients of {format_count(run_count, 'run')} that may "
            f"have been trained on an erased person{versions_text}. "
            "Their metrics are kept, rounded."
        )
    if retained_versions := erasure["retained_versions"]:
        remedy = (
            "A --no-promote run deletes nothing: run `topeka train`."
            if "would_promote" in summary
            else "No replacement model exists: correct the training data and run `topeka train`, "
            "or run `topeka train --force`."
        )
        sentences.append(
            f"NOT deleted: {_format_versions(retained_versions)}, which may have been "
            f"trained on an erased person and can reveal their salary. {remedy}"
        )
    if run_count := erasure["runs_awaiting_gc"]:
        sentences.append(
            f"The MLflow server still holds the coefficients or exact metrics of "
            f"{format_count(run_count, 'deleted run')}. Have its administrator run `mlflow gc`."
        )
    return [f"Erasure   {sentence}" for sentence in sentences]


def _format_versions(versions: Sequence[int]) -> str:
    noun = "versions" if len(versions) > 1 else "version"
    return f"{noun} {', '.join(map(str, versions))}"


def _format_accuracy(summary: dict[str, Any]) -> list[str]:
    """Return the lines with a retraining's accuracy metrics.

    If the consumers lack some features, the lines have the metrics with those values unknown, and
    with all of them known. Otherwise one line has the held-out metrics.
    """
    accuracy, kind = summary["consumer_accuracy"], summary["kind"]
    if not accuracy or not (filled := format_filled_shares(accuracy["filled"])):
        return [f"Held out  {_format_metrics(summary['metrics'])} ({kind})"]
    return [
        f"Accuracy  {_format_metrics(accuracy['metrics'])} ({kind}),",
        f"          since the consumers have {filled}",
        f"If filled {_format_metrics(accuracy['metrics_if_filled'])}",
    ]


def _format_metrics(metrics: dict[str, Any]) -> str:
    if metrics["r2"] is None:
        return "too few rows, or too few different salaries, to measure"
    return (
        f"R² {metrics['r2']:.3f}, mean absolute error {format_amount(metrics['mae'])}, "
        f"precision@10% {metrics['precision_at_10']:.0%}"
    )


def _format_promotion_outcome(summary: dict[str, Any]) -> str:
    if "would_promote" in summary:
        verb = "would" if summary["would_promote"] else "would not"
        outcome = f"a trial that {verb} be promoted"
    else:
        outcome = "promoted" if summary["promoted"] else "not promoted"
    return f"{outcome}, because the training data seems corrupt" if summary["broken"] else outcome


def format_run_name(flow: str, summary: dict[str, Any]) -> str:
    """Return an MLflow run name with the model version and the outcome, or with the run's error.

    MLflow's list of runs shows little else, so the name must be enough to choose a run.
    """
    if "error" in summary:
        return f"failed: {textwrap.shorten(summary['error'], 60)}"
    version = f"v{summary['model_version']}"
    if flow == SCORING:
        sizes = ", ".join(
            f"{name} {audience['size']:,}" for name, audience in summary["audiences"].items()
        )
        return f"{version} published {sizes}"[:200]
    if summary["broken"] or summary["promoted"]:
        outcome = "broken" if summary["broken"] else "promoted"
    elif "would_promote" in summary:
        outcome = "trial"
    else:
        outcome = "unchanged" if summary["champion"] == summary["model_version"] else "rejected"
    r2 = summary["metrics"]["r2_cv"]
    return f"{version} {outcome}" + ("" if r2 is None else f", R² {r2:.3f}")


def format_scoring_summary(project: Project, summary: dict[str, Any]) -> list[str]:
    """Return the lines that describe a scoring: row counts, suppression, audiences and warnings."""
    lines = [
        f"Source    {format_row_counts(summary['rows'])}",
        f"Scored    {summary['scored']:,} with model version {summary['model_version']}",
    ]
    opt_outs = summary["opt_outs"]
    if summary["rows"]["suppressed"]:
        lines.append(f"Suppressed {format_suppressed(summary['suppressed_by'])}")
    if project.settings.suppression:
        lines.append(
            f"Opt-outs  {format_suppression_matches(opt_outs['listed'], opt_outs['matched'])}"
        )
    if opt_outs["missing"]:
        lines.append(f"Recorded  {format_missing_opt_outs(opt_outs['missing'])}")
    for column, count in summary["unclear_answers"].items():
        lines.append(f"Unclear   {format_unclear_consent(column, count)}")
    for name, audience in summary["audiences"].items():
        line = "Audience  {}: {} ({entered:,} entered, {left:,} left)"
        lines.append(line.format(name, format_person_count(audience["size"]), **audience))
        if not audience["size"] and project.settings.audiences[name].where:
            lines[-1] += "; check the values in its `where`"
        if (threshold := project.settings.audiences[name].min_salary) is not None:
            lines[-1] += (
                f"; an estimated {audience['expected']:,} earn {format_amount(threshold)} or more"
            )
        if "control" in audience:
            lines[-1] += f"; {audience['control']:,} more are in the control group"
        if "held_by_others" in audience:
            lines[-1] += f"; {audience['held_by_others']:,} are in other audiences' control groups"
    for name, row_count in summary["unseen_categories"].items():
        lines.append(f"Unseen    {format_unseen_values(name, row_count)}")
    for header, file_count in summary["absent_columns"].items():
        lines.append(
            f"Absent    '{header}' was read as empty in {format_count(file_count, 'file')}."
        )
    drifted_features = [
        drift for drift in summary["drift"] if drift["verdict"] in ("shifted", "broken")
    ]
    lines += [f"Drift     {drift['message']}" for drift in drifted_features]
    return lines + [f"Warning   {warning['message']}" for warning in summary["warnings"]]


def format_as_markdown(outcome: str, lines: Sequence[str]) -> str:
    """Convert summary `lines` to Markdown: a list for a success, and paragraphs for a failure.

    List items wrap, unlike a code block. All punctuation is escaped, so that names from a user's
    files stay plain text.
    """

    def escape_markdown(text: str) -> str:
        return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", text.strip())

    if outcome == "failed":
        return "\n\n".join(["## Failed", *map(escape_markdown, lines)])
    items = []
    for line in lines:
        label = line[:LABEL_WIDTH].strip()
        text = escape_markdown(line[LABEL_WIDTH:])
        items.append(f"- **{label}** {text}" if label else text)  # no label: a continuation line
    return "\n".join(["## Succeeded", "", *items])
