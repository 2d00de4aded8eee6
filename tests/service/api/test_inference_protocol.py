"""The Open Inference Protocol, as the real tritonclient speaks it."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tailrace_service.stubs import inference_pb2, inference_pb2_grpc

AIR = np.random.default_rng(0).integers(1, 200, (300, 5)).tolist()
SURGE = {"rows": ["float32", [[0.25], [-0.5]]]}
MIXED = {
    "wave": ["float64", [2.0, 9.0]],
    "surge": ["float64", [0.1, 0.2]],
    "side": ["O", ["up", "down"]],
}
REQUESTS = [
    {
        "model": "air-anomalies",
        "inputs": {"x": ["int32", AIR]},
        "outputs": ["p_value", "anomaly"],
        "parameters": {"false_alarm_rate": 0.01},
    },
    {"model": "mixed", "inputs": MIXED, "outputs": ["score"], "version": "1"},
    {
        "model": "waves",
        "inputs": SURGE | {"probabilities": ["float64", [0.9, 0.999]]},
        "outputs": ["quantiles"],
    },
    {
        "model": "waves",
        "inputs": SURGE,
        "outputs": ["quantiles"],
        "parameters": {"probabilities": "0.9,0.999"},
    },
    {"model": "waves", "inputs": SURGE | {"level": ["float64", [6]]}, "outputs": ["probability"]},
    {
        "model": "air-scenarios",
        "inputs": {"n": ["int64", [4]], "seed": ["int64", [7]]},
        "outputs": ["rows"],
    },
    {"model": "air-anomalies", "inputs": SURGE, "outputs": ["score"]},
    {"model": "nobody", "inputs": SURGE, "outputs": ["score"]},
]


@pytest.mark.parametrize("transport", ["json", "binary", "grpc"])
def test_tritonclient_gets_what_python_gets(server, models, transport):
    port = server.grpc_port if transport == "grpc" else server.port
    command = [
        sys.executable,
        Path(__file__).with_name("triton_client.py"),
        transport,
        f"127.0.0.1:{port}",
    ]
    found = json.loads(subprocess.check_output(command, input=json.dumps(REQUESTS), text=True))
    assert (found["up"], found["ready"]) == (True, [True, True, False])
    assert "binary_tensor_data" in found["server"]["extensions"]
    assert [tensor["datatype"] for tensor in found["mixed"]["inputs"]] == ["FP64", "FP64", "BYTES"]

    scores, mixed, quantiles, by_parameter, exceedance, scenarios, narrow, unknown = found[
        "answers"
    ]
    expected, surge = models["air-anomalies"].score(AIR, 0.01), SURGE["rows"][1]
    assert scores == {
        "p_value": expected.p_value.tolist(),
        "anomaly": expected.anomaly.tolist(),
        "id": "r1",
    }
    columns = {name: values for name, (_, values) in MIXED.items()}
    assert_array_equal(mixed["score"], models["mixed"].score(columns).score)
    assert_array_equal(quantiles["quantiles"], models["waves"].quantiles(surge, [0.9, 0.999]))
    assert by_parameter == quantiles
    assert_array_equal(exceedance["probability"], models["waves"].exceedance(surge, 6))
    assert_array_equal(scenarios["rows"], models["air-scenarios"].sample(4, seed=7))
    assert "the model takes 5" in narrow["error"]
    assert "unknown model" in unknown["error"]


def test_typed_contents_and_nested_data(server, models):
    expected = models["air-anomalies"].score(AIR[:2]).p_value
    tensor = {"name": "rows", "datatype": "FP32", "shape": [2, 5]}
    rest = server.post("/v2/models/air-anomalies/infer", inputs=[tensor | {"data": AIR[:2]}])
    assert_array_equal(rest["outputs"][0]["data"], expected)
    typed = tensor | {"contents": {"fp32_contents": AIR[0] + AIR[1]}}
    request = inference_pb2.ModelInferRequest(model_name="air-anomalies", inputs=[typed])
    answer = inference_pb2_grpc.GRPCInferenceServiceStub(server.channel).ModelInfer(request)
    assert_array_equal(np.frombuffer(answer.raw_output_contents[0]), expected)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"shape": [2, 5]}, "not shape [2, 5]"),
        ({"shape": [-1, -5]}, "not shape"),
        ({"datatype": "FP8"}, "datatype"),
        ({"data": [1, 2, 3, 4, "5"]}, "not a number"),
        ({"data": [1, 2, 3, [4, 5]]}, "not shape"),
        ({"data": None}, "needs a list"),
        ({"parameters": {"binary_data_size": 40}}, "not shape"),
        ({"name": 3}, "name"),
    ],
)
def test_errors_take_the_protocols_form(server, change, cause):
    tensor = {"name": "rows", "datatype": "FP64", "shape": [1, 5], "data": AIR[0]} | change
    refusal = server.post("/v2/models/air-anomalies/infer", 400, inputs=[tensor])
    assert list(refusal) == ["error"]
    assert cause in refusal["error"]
