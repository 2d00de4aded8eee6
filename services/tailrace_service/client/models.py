"""A published model, asked as a local one is."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import orjson

import tailrace
from tailrace.errors import InputError
from tailrace_service.api.formats import ARROW, JSON, NETCDF
from tailrace_service.client.connection import Connection, as_json, as_query, path_of

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from tailrace.bundle.model import Model

# With reasons or many probabilities, this many rows still fit the limit on an answer's size.
_ROWS_AT_ONCE = 100_000


class RemoteModel:
    """`NAME` follows the live version, and `NAME@3` keeps to one.

    Answers are DataFrames on the index of the rows, with their `version` in `attrs`.
    """

    def __init__(self, connection: Connection, reference: str) -> None:
        self._connection, self.reference = connection, reference
        self.path = path_of("models", reference)
        self.description: dict[str, Any] = connection.json("GET", self.path)
        """The manifest, `version`, `live` and `versions`, as they were when this was opened."""
        self.name: str = self.description["name"]

    def __repr__(self) -> str:
        return (
            f"<RemoteModel {self.reference}: {self.description['task']} at {self._connection.url}>"
        )

    @property
    def takes_series(self) -> bool:
        return self.description["settings"].get("horizon") is not None

    def score(
        self, rows: Any, false_alarm_rate: float | None = None, explain: bool = False
    ) -> "pd.DataFrame":
        """`p_value`, `score` and `anomaly`, and with `explain` an `explanation`."""
        found = self.ask("score", rows, false_alarm_rate=false_alarm_rate, explain=explain)
        if explain:
            found["explanation"] = found["explanation"].map(orjson.loads)
        return found

    def oddest(self, dataset: str, top: int = 25, **asked: Any) -> "pd.DataFrame":
        """The most unusual rows of an uploaded data set, with reasons. It takes an admin key."""
        import pandas as pd

        query = as_query({"dataset": dataset, "top": top} | asked)
        answer = self._connection.json("POST", f"{self.path}/oddest", params=query)
        found = pd.DataFrame(answer.pop("rows")).set_index("row")
        found.attrs = answer
        return found

    def quantiles(
        self, rows: Any, probabilities: Any = None, *, periods: Any = None
    ) -> "pd.DataFrame":
        """A column for each probability, or for each period."""
        return self.answer(rows, probabilities, periods=periods).filter(regex=r"^(q|period_)\d")

    def expected_shortfall(self, rows: Any, probabilities: Any) -> "pd.DataFrame":
        return self.answer(rows, probabilities, shortfall=True).filter(like="_shortfall")

    def answer(self, rows: Any, probabilities: Any = None, **asked: Any) -> "pd.DataFrame":
        """The quantiles or predictions, with all else that their route offers."""
        question = "predict" if self.description["task"] == "predict" else "quantiles"
        return self.ask(question, rows, probabilities=probabilities, **asked)

    def forecast(self, history: Any, probabilities: Any = None, **asked: Any) -> "pd.Series":
        """One quantile per probability, of the target after the end of `history`."""
        asked = {"probabilities": probabilities, "parameters": False} | asked
        return self.ask("forecast", history, **asked).drop(columns="out_of_range").iloc[0]

    def exceedance(self, rows: Any, level: float) -> "pd.Series":
        """P(target > level | row)."""
        return self.ask("exceedance", rows, level=level)["probability"]

    def predict(self, rows: Any) -> Any:
        """A Series; a DataFrame for several targets; a DataArray for a field."""
        if grid := self.description.get("target_grid"):
            return _fields(self.ask_netcdf("predict", rows))[grid["variable"]]
        found = self.ask("predict", rows)
        return found[found.attrs.get("columns", "prediction")]

    def sample(self, n: int = 1000, seed: int | None = None, **asked: Any) -> Any:
        """A DataFrame of `n` scenarios, with the rest of the answer in its `attrs`.

        `asked` holds `period`, `given` and the like. With `summary=True` the answer is a dict.
        """
        import pandas as pd

        head, blocks = self.draw(n=n, seed=seed, **asked)
        if asked.get("summary"):
            return head
        frame = pd.DataFrame(np.concatenate([*blocks]), columns=head.pop("columns"), copy=False)
        frame.attrs = head
        return frame

    def sample_fields(self, n: int = 100, seed: int | None = None, **asked: Any) -> "xr.Dataset":
        """The same as maps with their coordinates, from a model of fields."""
        return _fields(self.draw_netcdf(n=n, seed=seed, **asked))

    def sample_blocks(self, n: int, seed: int, **asked: Any) -> Iterator[np.ndarray]:
        """The same rows as float64 blocks, read as they arrive."""
        return self.draw(n=n, seed=seed, **asked)[1]

    def draw(self, **query: Any) -> tuple[dict[str, Any], Iterator[np.ndarray]]:
        """The scenarios route's answer without its rows, and the rows in blocks."""
        from tailrace_service.client.frames import head_and_blocks

        path = f"{self.path}/scenarios"
        if query.get("summary"):
            return self._connection.json("POST", path, query), iter(())
        body, headers = as_json(query), {"Content-Type": JSON, "Accept": ARROW}

        def pieces() -> Iterator[bytes]:
            with self._connection.streamed("POST", path, content=body, headers=headers) as response:
                yield from response.iter_bytes()

        return head_and_blocks(pieces())

    def draw_netcdf(self, **query: Any) -> bytes:
        return self._connection.post(f"{self.path}/scenarios", as_json(query), JSON, NETCDF, {})

    def ask(self, question: str, rows: Any, **options: Any) -> "pd.DataFrame":
        """The whole answer of a route that takes rows. A long table goes in several requests."""
        import pandas as pd

        from tailrace_service.client.frames import arrow_bodies, frame_of

        if self._are_fields(rows):
            return frame_of(self._ask_once(question, rows, options, ARROW))
        frame, order = self._in_order(rows)
        path, parts = self.path, []
        whole = self.takes_series or options.get("samples")
        for start, body in arrow_bodies(frame, None if whole else _ROWS_AT_ONCE):
            try:
                answer = self._connection.post(f"{path}/{question}", body, ARROW, ARROW, options)
            except InputError as error:
                after = f" (counted after the first {start:,} rows)" * bool(start)
                raise InputError(f"{error}{after}") from None
            parts.append(frame_of(answer))
            # A promotion between two pieces must not mix versions in one answer.
            path = path_of("models", f"{self.name}@{parts[0].attrs['version']}")
        found = pd.concat(parts, ignore_index=True) if len(parts) > 1 else parts[0]
        if question == "forecast":
            return found
        found.index = frame.index
        return found if order is None else found.iloc[order.argsort()]

    def ask_json(self, question: str, rows: Any, **options: Any) -> dict[str, Any]:
        """The route's JSON answer, from one request."""
        return orjson.loads(self._ask_once(question, rows, options, JSON))

    def ask_netcdf(self, question: str, rows: Any, **options: Any) -> bytes:
        return self._ask_once(question, rows, options, NETCDF)

    def pinned(self) -> "RemoteModel":
        """The version that this was opened on, whatever goes live later."""
        return RemoteModel(self._connection, f"{self.name}@{self.description['version']}")

    def promote(self, version: int | None = None) -> None:
        """Make a version live, by default this one. An earlier one is a rollback."""
        body = {"version": self.description["version"] if version is None else version}
        self._connection.json("PUT", f"{path_of('models', self.name)}/live", body)

    def delete(self) -> None:
        """Delete the version if this is `NAME@3`, and otherwise the model with all its versions."""
        self._connection.delete(self.path)

    def card(self) -> str:
        """The model card, as one HTML page."""
        return self._connection.send("GET", f"{self.path}/card").text

    def download(self, device: str = "auto") -> "Model":
        """A local copy, which needs no service. It takes an admin key."""
        from tailrace.tasks.bundles import open_bundle

        graph = self._connection.send("GET", f"{self.path}/model.onnx")
        fixed = path_of("models", f"{self.name}@{graph.headers['Tailrace-Version']}")
        return open_bundle(self._connection.send("GET", fixed).content, graph.content, device)

    def save(self, folder: str | os.PathLike[str]) -> None:
        self.download("cpu").save(folder)

    def evaluate(self, data: Any) -> dict[str, Any]:
        """The held-out checks on new data, run on a downloaded copy."""
        return self.download().evaluate(data)

    def _are_fields(self, rows: Any) -> bool:
        return bool(self.description.get("grid")) and not hasattr(rows, "columns")

    def _ask_once(self, question: str, rows: Any, options: dict[str, Any], wanted: str) -> bytes:
        from tailrace_service.client.frames import arrow_bodies, netcdf_of

        if not self._are_fields(rows):
            given, (_, body) = ARROW, next(arrow_bodies(self._in_order(rows)[0], None))
        elif hasattr(rows, "coords"):
            given, body = NETCDF, netcdf_of(rows)
        else:
            given, body = JSON, as_json({"rows": rows})
        return self._connection.post(f"{self.path}/{question}", body, given, wanted, options)

    def _in_order(self, rows: Any) -> tuple["pd.DataFrame", np.ndarray | None]:
        """The rows as a frame, oldest first if that matters, and the order taken."""
        from tailrace.data.time.ordering import time_order
        from tailrace_service.client.frames import model_rows

        order = None
        if self.takes_series and not isinstance(rows, list | tuple | np.ndarray):
            order = time_order(rows)
        frame = model_rows(rows, [column["name"] for column in self.description["columns"]])
        return frame if order is None else frame.iloc[order], order


def _fields(netcdf: bytes) -> "xr.Dataset":
    return tailrace.read(netcdf, max_bytes=None)
