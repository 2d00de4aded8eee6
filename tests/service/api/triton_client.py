"""Calls a server with NVIDIA's tritonclient and prints what came back, as JSON.

It runs in a process of its own: its stubs and ours cannot share one descriptor pool.
"""

import json
import sys
from importlib import import_module

import numpy as np
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

transport, address, requests = sys.argv[1], sys.argv[2], json.load(sys.stdin)
triton = import_module(f"tritonclient.{'grpc' if transport == 'grpc' else 'http'}")
client = triton.InferenceServerClient(address)
wire = {"binary_data": False} if transport == "json" else {}
as_json = {"as_json": True} if transport == "grpc" else {}


def infer(model, inputs, outputs, version="", parameters=None):
    tensors = []
    for name, (dtype, values) in inputs.items():
        array = np.array(values, dtype)
        tensors.append(triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)))
        tensors[-1].set_data_from_numpy(array, **wire)
    wanted = [triton.InferRequestedOutput(name, **wire) for name in outputs]
    try:
        result = client.infer(
            model, tensors, version, wanted, request_id="r1", parameters=parameters
        )
    except InferenceServerException as error:
        return {"error": error.message()}
    return {name: result.as_numpy(name).tolist() for name in outputs} | {
        "id": result.get_response(**as_json)["id"]
    }


found = {
    "up": client.is_server_live() and client.is_server_ready(),
    "ready": [client.is_model_ready(*model) for model in (["waves"], ["waves", "1"], ["nobody"])],
    "server": client.get_server_metadata(**as_json),
    "mixed": client.get_model_metadata("mixed", **as_json),
    "answers": [infer(**request) for request in requests],
}
json.dump(found, sys.stdout)
