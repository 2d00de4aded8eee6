"""Where a report's numbers came from, so that they can be traced and made again."""

import hashlib
import re
from datetime import UTC, datetime
from typing import Any

import numpy as np
from pydantic import Field

import tailrace
from tailrace.data.containers import is_xarray
from tailrace.data.names import plain
from tailrace.report.wording import printable
from tailrace.schema import Options

_STATION = re.compile(r"(stations?|site|gauge|gage|stn|sta)( ?(id|no|nr|number|code|name))?|name")


class ReportLabels(Options):
    station: str | None = Field(None, max_length=200)
    """The station's name in the report; by default what the file says."""
    units: str | None = Field(None, max_length=40)
    """The units of the values in the report; by default what the file says."""

    def completed(self, data: Any, column: str | None) -> "ReportLabels":
        """With what a table, or a Dataset of one station, says of itself."""
        if is_xarray(data):
            found = {
                "station": data.attrs.get("station_name"),
                "units": data[column].attrs.get("units"),
            }
        else:
            named = (data[name].dropna() for name in data if _STATION.fullmatch(plain(name)))
            texts = [
                str(values.iloc[0]).removesuffix(".0") for values in named if values.nunique() == 1
            ]
            found = {"station": ", ".join(texts)}
        known = {name: str(text)[:200] for name, text in found.items() if text}
        return self.model_copy(update=known | self.model_dump(exclude_none=True))


def fingerprint(*arrays: np.ndarray | None) -> str:
    """The SHA-256 of the arrays as little-endian float64, one after the other."""
    parts = (np.asarray(array, "<f8").tobytes() for array in arrays if array is not None)
    return hashlib.sha256(b"".join(parts)).hexdigest()


def label_facts(labels: ReportLabels) -> list[tuple[str, str]]:
    return [(name.title(), printable(text)) for name, text in labels if text]


def made_by() -> str:
    return f"Made with Tailrace {tailrace.__version__} on {datetime.now(UTC):%Y-%m-%d}"
