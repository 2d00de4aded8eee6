"""Opening a graph in ONNX Runtime on one device, or saying why that cannot be done."""

import contextlib
import ctypes
import io
import sys
import threading
from functools import cache
from importlib.util import find_spec
from typing import Any

import onnxruntime

from tailrace.data.notes import shown
from tailrace.errors import InputError

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_CUDA_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
# A provider can be registered only once, and models are loaded on several threads.
_REGISTERING = threading.Lock()


def open_session(graph: bytes, device: str) -> onnxruntime.InferenceSession:
    """A session on `cpu`, `cuda` or `webgpu`. One that would really run on the CPU is refused."""
    options = onnxruntime.SessionOptions()
    # Callers bring their own threads; an idle pool would spin and take a whole core.
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 4
    if device == "cpu":
        return onnxruntime.InferenceSession(graph, options, providers=[_CPU])
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    providers = None
    if device == "cuda":
        with _REGISTERING:
            _load_cuda()
        # TF32 keeps 10 bits of each factor, which moves a far quantile by whole percents.
        providers = [(_CUDA, {"use_tf32": "0"})]
    elif device == "webgpu":
        options.add_provider_for_devices([_webgpu_adapter()], {})
    else:
        raise InputError(f"unknown device {shown(device)}: use auto, cpu, cuda or webgpu")
    try:
        session = onnxruntime.InferenceSession(graph, options, providers, enable_fallback=False)
    except Exception as error:
        raise InputError(f"device {device} failed: {' '.join(str(error).split())[:300]}") from None
    # The runtime lists a provider whose libraries are missing, and quietly takes the CPU instead.
    if all(part.ep_name == _CPU for part in session.get_provider_graph_assignment_info()):
        raise InputError(f"device {device} would run on the CPU: install tailrace[gpu]")
    session.disable_fallback()
    return session


def operators_on_cpu(session: onnxruntime.InferenceSession) -> list[str]:
    """The operators that a GPU session left to the CPU."""
    parts = [part for part in session.get_provider_graph_assignment_info() if part.ep_name == _CPU]
    return sorted({node.op_type for part in parts for node in part.get_nodes()})


@cache
def _load_cuda() -> None:
    try:
        ctypes.CDLL(_CUDA_DRIVER)
    except OSError:
        raise InputError("device cuda would run on the CPU: no NVIDIA driver was found") from None
    if _CUDA not in onnxruntime.get_available_providers():
        raise InputError("device cuda would run on the CPU: this onnxruntime has no CUDA provider")
    # It reports on standard output, where commands write their answers.
    with contextlib.redirect_stdout(io.StringIO()):
        onnxruntime.preload_dlls()


def _webgpu_adapter() -> Any:
    if find_spec("onnxruntime_ep_webgpu") is None:
        raise InputError("device webgpu needs its plugin: install tailrace[webgpu]")
    with _REGISTERING:
        provider = _register_webgpu()
    for device in onnxruntime.get_ep_devices():
        if device.ep_name == provider:
            return device
    raise InputError("device webgpu found no GPU: on Linux it needs a Vulkan driver")


@cache
def _register_webgpu() -> str:
    import onnxruntime_ep_webgpu as plugin

    onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
    return plugin.get_ep_name()
