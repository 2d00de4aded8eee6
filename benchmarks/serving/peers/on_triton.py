"""As a script, this writes a model repository and starts Triton, which imports it as the model."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

import graph


class TritonPythonModel:
    def execute(self, requests):
        import triton_python_backend_utils as triton

        tables = [request.inputs()[0].as_numpy() for request in requests]
        return [
            triton.InferenceResponse([triton.Tensor("answer", answer)])
            for answer in graph.run_together(tables)
        ]


if __name__ == "__main__":
    packages = Path(sysconfig.get_path("purelib"))
    triton, model = packages / "pytriton/tritonserver", Path(f"models-{graph.PORT}/bench")
    (model / "1").mkdir(parents=True)
    shutil.copy(__file__, model / "1/model.py")
    shutil.copy(graph.__file__, model / "1")
    stub = triton / "backends/python/triton_python_backend_stub"
    if not stub.exists():
        shutil.copy(
            triton / "python_backend_stubs" / sysconfig.get_python_version() / stub.name, stub
        )
    (model / "config.pbtxt").write_text(
        'backend: "python" max_batch_size: 4096 instance_group { kind: KIND_CPU }\n'
        'input { name: "rows" data_type: TYPE_FP32 dims: 16 }\n'
        'output { name: "answer" data_type: TYPE_FP32 dims: 3 }\n'
        + "dynamic_batching {}"
        * graph.BATCHED
    )
    options = {
        "model-repository": model.parent,
        "backend-directory": triton / "backends",
        "http-address": "127.0.0.1",
        "grpc-address": "127.0.0.1",
        "metrics-address": "127.0.0.1",
        "http-port": graph.PORT,
        "grpc-port": graph.GRPC_PORT,
        "metrics-port": graph.SPARE_PORT,
        "exit-timeout-secs": 1,
    }
    # The back end's interpreter takes its packages from the first Python on the path.
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    os.environ["LD_LIBRARY_PATH"] = sysconfig.get_config_var("LIBDIR")
    words = [f"--{name}={value}" for name, value in options.items()]
    os.execv(triton / "bin/tritonserver", ["tritonserver", *words])
