"""Model cards. Each family's `card` module gives its `tables`, `facts` and `panels`."""

from collections.abc import Mapping
from typing import Any

from tailrace.bundle.manifest import Manifest
from tailrace.evaluate.validation import Validation
from tailrace.report.wording import Summary, Table, brief, printable, some_names


def validation_of(manifest: Manifest, evaluation: Mapping[str, Any] | None) -> Validation:
    return manifest.validation if evaluation is None else Validation.model_validate(evaluation)


def summarise(manifest: Manifest, evaluation: Mapping[str, Any] | None = None) -> Summary:
    """A card's text and tables, from `model.evaluate`'s answer or else the held-out rows."""
    validation, task = validation_of(manifest, evaluation), manifest.family.card()
    failed = sum(not check.passed for check in validation.checks)
    verdict = f"failed {failed} of its {len(validation.checks)}" if failed else "passed its"
    checks = Table(
        "Checks",
        ["Count of", "Observed", "Expected", "Verdict"],
        [
            [c.name, f"{c.observed:,.0f}", brief(c.expected), "passed" if c.passed else "FAILED"]
            for c in validation.checks
        ],
    )
    facts = [
        ("Method", manifest.method),
        ("Trained on", f"{manifest.training_rows:,} rows, seed {manifest.settings['seed']}"),
    ]
    if manifest.grid is None or len(manifest.grid.dims) != 2:
        facts.append(("Columns", some_names(manifest.column_names)))
    facts += task.facts(manifest, validation)
    if manifest.holds_training_rows:
        facts.append(("Privacy", "The graph holds training rows."))
    notes = [note.message for note in manifest.warnings]
    if evaluation is not None:
        notes = [note["message"] for note in evaluation["warnings"]]
    return Summary(
        answer=f"This {manifest.task} model {verdict} checks",
        aside=f"on {validation.rows:,} {'held-out' if evaluation is None else 'new'} rows.",
        meaning="Each check compares a count with the one the model expects. It fails only if the "
        "two differ by more than a factor of 1.5, and by more than chance.",
        tables=[checks, *task.tables(manifest, validation)],
        facts=facts,
        warnings=[printable(note) for note in notes],
    )
