"""All that a model can be asked reaches REST, gRPC, the inference protocol and the command line."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tailrace_service.api.formats import CSV
from tailrace_service.stubs import tailrace_pb2 as pb
from testbed.servers import run_cli

AS_CSV = {"Content-Type": CSV, "Accept": CSV}


def test_the_whole_answer_of_a_quantile_model(server, models):
    rows = [[0.3], [40.0]]
    asked = {"periods": [100, 5000], "shortfall": True, "confidence": 0.9, "conformal": True}
    expected = models["waves"].answer(rows, **asked)
    rest = server.post("/v1/models/waves/quantiles", rows=rows, **asked)
    listed = [{"values": row} for row in rows]
    rpc = server.grpc.Quantiles(pb.QuantilesRequest(name="waves", rows=listed, **asked))
    assert rest.keys() == expected.keys() | {"version", "period_unit"}
    assert (rest["period_unit"], rpc.period_unit) == ("observations", "observations")
    assert rest["out_of_range"] == [False, True]
    for name, values in expected.items():
        assert_array_equal(np.array(rest[name], float), np.where(np.isinf(values), np.nan, values))
        assert_array_equal([getattr(row, "values", row) for row in getattr(rpc, name)], values)


def test_forecasts_take_the_rows_as_one_series(server, models, history, tmp_path):
    model, path = models["flows"], "/v1/models/flows"
    rows, expected = history.to_dict("records"), model.forecast(history, [0.99])
    assert_array_equal(
        server.post(f"{path}/forecast", rows=rows, probabilities=[0.99])["quantiles"], [expected]
    )
    request = pb.QuantilesRequest(
        name="flows", rows=[{"fields": row} for row in rows], probabilities=[0.99]
    )
    assert_array_equal(server.grpc.Forecast(request).quantiles[0].values, expected)
    tensor = {
        "name": "rows",
        "datatype": "FP64",
        "shape": history.shape,
        "data": history["flow"].tolist(),
    }
    asked = {"probabilities": 0.99, "forecast": True}
    outputs = server.post("/v2/models/flows/infer", inputs=[tensor], parameters=asked)["outputs"]
    assert_array_equal(outputs[0]["data"], expected)

    long = pd.concat([history] * 100)[["flow"]].reset_index(drop=True)
    each = server.post(f"{path}/quantiles", rows=long.to_numpy().tolist(), probabilities=[0.99])
    assert_array_equal(each["quantiles"], model.quantiles(long, [0.99]))

    newest_first = history[::-1].to_csv()
    refusal = server.call(
        "POST", f"{path}/forecast?probabilities=0.99", 422, content=newest_first, headers=AS_CSV
    )
    assert "oldest first" in refusal["detail"]
    shown = run_cli(
        "forecast", "flows", "-", "--probabilities", 0.99, "--home", server.home, stdin=newest_first
    )
    assert_allclose(pd.read_csv(io.StringIO(shown.stdout))["q0.99"], expected)
    assert (
        "horizon"
        in server.post("/v1/models/waves/forecast", 422, rows=[[1]], probabilities=[0.9])["detail"]
    )


def test_reasons_and_classes(server, models):
    rows = [{"wave": 2.0, "surge": 0.1}, {"wave": 2.0, "surge": -30.0}]
    expected = models["sides"].score(rows, explain=True)
    assert (expected.label.tolist(), expected.explanation[1][0]["column"]) == (
        ["=up", "unknown"],
        "surge",
    )
    rest = server.post("/v1/models/sides/score", rows=rows, explain=True)
    assert (rest["label"], rest["explanation"]) == (
        expected.label.tolist(),
        expected.explanation.tolist(),
    )
    rpc = server.grpc.Score(
        pb.ScoreRequest(name="sides", rows=[{"fields": row} for row in rows], explain=True)
    )
    assert (rpc.label, rpc.explanation[1].reasons[0].direction) == (rest["label"], "low")

    body = pd.DataFrame(rows).to_csv(index=False)
    response = server.http.post("/v1/models/sides/score?explain=true", content=body, headers=AS_CSV)
    table = pd.read_csv(io.BytesIO(response.content))
    assert table["label"].tolist() == ["'=up", "unknown"]
    assert list(map(json.loads, table["explanation"])) == rest["explanation"]
    tensor = {"name": "rows", "datatype": "FP64", "shape": [2, 2], "data": [2.0, 0.1, 2.0, -30.0]}
    outputs = server.post("/v2/models/sides/infer", inputs=[tensor], outputs=[{"name": "label"}])
    assert outputs["outputs"] == [
        {"name": "label", "datatype": "BYTES", "shape": [2], "data": rest["label"]}
    ]


def test_realised_alarms_are_exported_beside_stated_ones(server):
    def counts():
        names = ("alarms", "stated_alarms")
        return np.array(
            [server.metric(f'tailrace_model_{name}_total{{model="mixed"}}') for name in names]
        )

    before = counts()
    rows = [{"wave": wave, "surge": 0.1, "side": "up"} for wave in (2, 2.5, 3, 500)]
    server.post("/v1/models/mixed/score", rows=rows, false_alarm_rate=0.01)
    assert counts() - before == pytest.approx([1, 0.04])


def test_a_card_is_served_and_new_data_is_judged(server, tables):
    assert "<title>" in server.http.get("/v1/models/waves/card").text
    done = run_cli(
        "evaluate",
        "waves",
        "-",
        "--json",
        "--home",
        server.home,
        stdin=tables["sea"].to_csv(index=False),
    )
    assert json.loads(done.stdout)["rows"] == len(tables["sea"])
