"""A client for the service, whose models, fits and streams answer as the local ones do."""

import hashlib
import io
import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from tailrace.errors import InputError
from tailrace.training.options import DATA_OPTIONS
from tailrace_service.client.connection import Connection, as_query, path_of
from tailrace_service.client.fits import RemoteFit, stated_law
from tailrace_service.client.jobs import Progress, RemoteJob
from tailrace_service.client.models import RemoteModel
from tailrace_service.client.streams import RemoteStream, StreamEvent, follow, observe_many
from tailrace_service.errors import ConflictError

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["Client", "RemoteFit", "RemoteJob", "RemoteModel", "RemoteStream"]

_LOCAL = "http://127.0.0.1:8000"
_BESIDE_OPTIONS = ("target", "method", "seed", "promote")


class Dependence(NamedTuple):
    chi: "pd.DataFrame"
    pairs: "pd.DataFrame"
    edges: list[tuple[str, str]]
    answer: dict[str, Any]
    """All that the route gives."""


class Client:
    """One service. It may be shared by threads.

    `url`, `api_key` and `ca_file` default to `TAILRACE_SERVER`, `TAILRACE_API_KEY` and
    `TAILRACE_CA_FILE`. `timeout` is the longest silence in seconds, and `retries` how often a
    request is sent again after a lost connection or a busy answer.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float = 120,
        retries: int = 4,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        self.connection = Connection(
            url or os.environ.get("TAILRACE_SERVER") or _LOCAL,
            api_key or os.environ.get("TAILRACE_API_KEY"),
            timeout,
            retries,
            ca_file or os.environ.get("TAILRACE_CA_FILE"),
        )

    def __repr__(self) -> str:
        return f"Client({self.connection.url!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.connection.close()

    def upload(self, name: str, data: Any, **reading: Any) -> dict[str, Any]:
        """Store a path's file, bytes, a table or a grid as a data set, in place of any so named."""
        with _as_file(data) as file:
            return self.connection.json(
                "PUT", path_of("datasets", name), content=file, params=as_query(reading)
            )

    def datasets(self) -> list[dict[str, Any]]:
        return self._list("datasets")

    def rows(self, dataset: str, last: int = 1000, columns: Any = None) -> "pd.DataFrame":
        """The latest rows of a data set, oldest first. It takes an admin key."""
        import pandas as pd

        query = as_query({"last": last, "columns": columns})
        found = self.connection.json("GET", f"{path_of('datasets', dataset)}/rows", params=query)
        return pd.DataFrame(found["rows"], columns=found["columns"])

    def delete_dataset(self, name: str) -> None:
        self.connection.delete(path_of("datasets", name))

    def fit(
        self,
        data: Any = None,
        *,
        dataset: str | None = None,
        column: str | None = None,
        times: Any = None,
        **settings: Any,
    ) -> RemoteFit:
        """Fit one series, or a column of an uploaded `dataset`. Covariates need the second."""
        _require_one(data, dataset)
        if data is None:
            return RemoteFit(self.connection, {"dataset": dataset, "column": column} | settings)
        from tailrace.data.series import as_series, pick_column

        series = as_series(data if column is None else pick_column(data, column), times)
        request = {"values": series.values, "times": series.times} | settings
        return RemoteFit(self.connection, request, series.notices)

    def levels_report(self, data: Any, **asked: Any) -> dict[str, Any]:
        """A table's return levels in words, tables and Plotly figures. Nothing is stored."""
        return self._about_table("/v1/return-levels/report", data, asked)

    def extremal_dependence(
        self, data: Any = None, *, dataset: str | None = None, **options: Any
    ) -> Dependence:
        """Which columns of a table, or of an uploaded `dataset`, are extreme together."""
        import pandas as pd

        _require_one(data, dataset)
        if data is None:
            found = self.connection.json("POST", "/v1/dependence", {"dataset": dataset} | options)
        else:
            found = self._about_table("/v1/dependence", data, options)
        return Dependence(
            pd.DataFrame(found["chi"], found["columns"], found["columns"], float),
            pd.DataFrame(found["pairs"]),
            [(edge["a"], edge["b"]) for edge in (found["graph"] or {"edges": []})["edges"]],
            found,
        )

    def submit(
        self, data: Any = None, *, task: str, name: str, dataset: str | None = None, **options: Any
    ) -> RemoteJob:
        """Queue training on an uploaded `dataset`, or on `data`, which is uploaded first.

        `options` are those of `tailrace.train`, and `promote`. A `reference` or `unlabelled` is
        the name of a data set, or data to upload. A `reference` may also be a fit.
        """
        _require_one(data, dataset)
        beside = {key: options.pop(key) for key in _BESIDE_OPTIONS if key in options}
        if hasattr(options.get("reference"), "return_level"):
            options["reference"] = stated_law(options["reference"], task, options.get("tail"))
        dataset = dataset or self._kept(name, data)
        for key in DATA_OPTIONS:
            if not isinstance(options.get(key), str | Mapping | list | None):
                options[key] = self._kept(f"{name}-{key}", options[key])
        request = {key: value for key, value in beside.items() if value is not None}
        request |= {"task": task, "name": name, "dataset": dataset}
        job = self.connection.json(
            "POST", "/v1/jobs", request | {"options": options}, repeatable=False
        )
        return self.job(job["id"])

    def train(
        self, data: Any = None, *, progress: Progress | None = None, **arguments: Any
    ) -> RemoteModel:
        """`submit`, then wait. If the wait is interrupted, the job goes on."""
        return self.submit(data, **arguments).wait(progress)

    def job(self, job_id: str) -> RemoteJob:
        return RemoteJob(self.connection, job_id)

    def jobs(self) -> list[dict[str, Any]]:
        return self._list("jobs")

    def model(self, reference: str) -> RemoteModel:
        """`NAME` for the live version, or `NAME@3`."""
        return RemoteModel(self.connection, reference)

    def models(self) -> list[dict[str, Any]]:
        return self._list("models")

    def stream(self, stream_id: str, **settings: Any) -> RemoteStream:
        """With settings or `labels`, create the stream. Without, open one that may have any."""
        stream = RemoteStream(self.connection, stream_id)
        try:
            self.connection.json("PUT", stream.path, settings)
        except ConflictError:
            if settings:  # Without any, it only says that the stream exists with some.
                raise
        return stream

    def streams(self) -> list[dict[str, Any]]:
        return self._list("streams")

    def observe(
        self, rows: Any, *, idempotency_key: str | None = None, **settings: Any
    ) -> "pd.DataFrame":
        """Feed many streams from rows of `stream`, `value`, and perhaps `time` and `labels`.

        Streams that do not exist are created with `settings`. Alarms are in `attrs`.
        """
        import pandas as pd

        records = rows.to_dict("records") if isinstance(rows, pd.DataFrame) else rows
        answer = observe_many(self.connection, records, settings, idempotency_key)
        rest = {name: answer.pop(name) for name in ("alarms", "warnings")}
        frame = pd.DataFrame(answer, rows.index if isinstance(rows, pd.DataFrame) else None)
        frame = frame.astype(dict.fromkeys(answer.keys() - {"anomaly", "count"}, float))
        frame.attrs = rest
        return frame

    def events(self, after: int | None = None, **asked: Any) -> Iterator[StreamEvent]:
        """The alarms and levels of all streams, without end."""
        return follow(self.connection, "/v1/events", after, asked)

    def _list(self, kind: str) -> list[dict[str, Any]]:
        return self.connection.json("GET", f"/v1/{kind}")[kind]

    def _about_table(self, path: str, data: Any, options: dict[str, Any]) -> dict[str, Any]:
        from tailrace_service.client.frames import file_of

        # The service tells a file's format by its content: the type only says that it is one.
        sent = {"content": file_of(data), "headers": {"Content-Type": "text/csv"}}
        return self.connection.json("POST", path, params=as_query(options), **sent)

    def _kept(self, stem: str, data: Any) -> str:
        """Upload under a name that follows from the content, which replaces nobody's data."""
        with _as_file(data) as file:
            name = f"{stem[:110]}-{hashlib.file_digest(file, 'sha256').hexdigest()[:12]}"
            self.connection.json("PUT", path_of("datasets", name), content=file)
        return name


def _require_one(data: Any, dataset: str | None) -> None:
    if (data is None) == (dataset is None):
        raise InputError("give either data or the name of a dataset")


def _as_file(data: Any) -> io.BufferedReader | io.BytesIO:
    if isinstance(data, str | os.PathLike):
        try:
            return open(data, "rb")
        except OSError as error:
            raise InputError(f"cannot read {os.fspath(data)!r}: {error.strerror}") from None
    from tailrace_service.client.frames import file_of

    return io.BytesIO(data if isinstance(data, bytes) else file_of(data))
