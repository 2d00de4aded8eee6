"""The GPU code path, as far as it can run without a GPU."""

import os
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import tailrace
from tailrace.bundle.runtime import check_device, usable_gpu
from tailrace.tasks.table import find_method
from testbed.cuda_kernels import nodes_without_kernel
from testbed.servers import free_ports, run_cli
from testbed.tiny import COVERED_METHODS, name_of, trained_case

# Chromium ships a Vulkan driver that computes on the CPU. WebGPU's real kernels run on it.
SOFTWARE_DRIVER = "/usr/lib/chromium/vk_swiftshader_icd.json"
needs_software_driver = pytest.mark.needs("libvulkan.so.1", SOFTWARE_DRIVER)


def on_software_gpu(*arguments):
    driver = {"VK_ICD_FILENAMES": SOFTWARE_DRIVER, "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1"}
    done = subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | driver,
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.skipif(usable_gpu() is not None, reason="there is a GPU")
@pytest.mark.parametrize("device", ["cuda", "webgpu"])
def test_a_gpu_that_is_not_there_stops_the_start(device, tmp_path):
    with pytest.raises(tailrace.InputError, match=f"device {device}"):
        check_device(device)
    ports = ["--port", "--grpc-port"]
    options = [word for pair in zip(ports, free_ports(2), strict=True) for word in pair]
    done = run_cli("serve", "--device", device, "--home", tmp_path, *options)
    assert done.returncode == 2
    assert f"tailrace: device {device}" in done.stderr


@needs_software_driver
def test_every_operator_in_use_agrees_with_the_cpu_on_webgpu(tmp_path):
    """A graph takes seconds to compile, so a few that hold all operators stand for the rest."""
    models = {name_of(method): trained_case(method).model for method in COVERED_METHODS}
    untried = {
        name: {node.op_type for node in onnx.load_from_string(model.graph).graph.node}
        for name, model in models.items()
    }
    while any(untried.values()):
        richest = max(untried, key=lambda name: len(untried[name]))
        models[richest].save(tmp_path / richest)
        untried = {name: operators - untried[richest] for name, operators in untried.items()}
    shown = on_software_gpu("-m", "testbed.parity", "webgpu", *tmp_path.iterdir())
    assert shown.count("differs from the CPU by") == len([*tmp_path.iterdir()]) > 1


@needs_software_driver
def test_auto_uses_a_gpu_only_where_it_is_faster_and_right(tmp_path):
    """The software GPU really loses. A clock by which it wins from 128 rows tests the rest."""
    model = trained_case(find_method("quantile", "eqrn")).model
    model.save(tmp_path)
    in_short_pieces = model.manifest.model_copy(update={"rows_per_run": 128})
    (tmp_path / "manifest.json").write_bytes(in_short_pieces.to_json())
    script = """
import sys, numpy as np, tailrace
from tailrace.bundle import runtime
print(runtime.usable_gpu(), tailrace.load(sys.argv[1]).runtime.device)

def clock(run, batch):
    return 100 if run.__name__ == "_run_bound" else len(batch)

runtime._best_time, runtime._PIECES_AT_ONCE = clock, 1
model, cpu = tailrace.load(sys.argv[1]), tailrace.load(sys.argv[1], "cpu")
print(model.runtime.device, model.runtime.device_from_rows)
rows = np.random.default_rng(0).normal(size=(128, 2))
for part in (rows[:127], rows):
    found, expected = model.quantiles(part, 0.99), cpu.quantiles(part, 0.99)
    print(np.array_equal(found, expected), np.allclose(found, expected, rtol=1e-3, atol=1e-3))

run = runtime.Runtime._run_bound
def _run_bound(self, batch):
    return run(self, batch * (abs(batch) < 100))
runtime.Runtime._run_bound = _run_bound
print(tailrace.load(sys.argv[1]).runtime.device)
"""
    shown = on_software_gpu("-c", script, tmp_path).splitlines()
    assert shown == ["webgpu cpu", "webgpu 128", "True True", "False True", "cpu"]


@pytest.mark.parametrize(
    ("operator", "kind", "missing"),
    [
        ("Softplus", "float", []),
        ("Atan", "float", ["Atan(float)"]),
        ("Relu", "int32", ["Relu(int32)"]),
    ],
)
def test_the_kernel_table_tells_what_cuda_lacks(operator, kind, missing):
    graph = f"g ({kind}[2] x) => ({kind}[2] y) {{ y = {operator}(x) }}"
    text = '<ir_version: 10, opset_import: ["": 20]>' + graph
    assert nodes_without_kernel(onnx.parser.parse_model(text).SerializeToString()) == missing


def test_the_first_models_may_be_loaded_on_several_threads_at_once():
    script = """
import time, onnxruntime
from concurrent.futures import ThreadPoolExecutor
from tailrace.bundle.runtime import usable_gpu
register = onnxruntime.register_execution_provider_library
onnxruntime.register_execution_provider_library = lambda *it: time.sleep(0.2) or register(*it)
with ThreadPoolExecutor(3) as pool:
    assert len(set(pool.map(lambda _: usable_gpu(), range(3)))) == 1
"""
    subprocess.check_call([sys.executable, "-c", script])
