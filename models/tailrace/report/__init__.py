"""Reports and figures. `tailrace.report.figures` has each figure on its own, for notebooks."""

from typing import TYPE_CHECKING

__all__ = ["model_card", "report_html", "write_report"]

if TYPE_CHECKING:
    from tailrace.report.documents import model_card, report_html, write_report
else:

    def __getattr__(name: str) -> object:
        """Import on first use, so that summaries in text load neither Plotly nor numba."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from tailrace.report import documents

        return getattr(documents, name)
