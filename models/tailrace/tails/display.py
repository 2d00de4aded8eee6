"""How results show themselves in a notebook."""

from collections.abc import Iterable
from html import escape

from tailrace.errors import Notice
from tailrace.typing import pd


def html_table(title: str, frame: "pd.DataFrame", warnings: Iterable[Notice] = ()) -> str:
    """A title, a table and a list of warnings, with all text escaped."""
    items = "".join(f"<li>{escape(warning.message)}</li>" for warning in warnings)
    table = frame.to_html(max_rows=20, max_cols=20)
    return f"<p><strong>{escape(title)}</strong></p>{table}<ul>{items}</ul>"
