"""Which operators and types have a CUDA kernel, known without a GPU.

`cuda_kernels.json` is the kernel registry of onnxruntime's own CUDA provider at our opset.
`python -m testbed.cuda_kernels` writes it afresh (on Linux, with gcc and readelf): it loads
the provider against empty stand-ins for NVIDIA's libraries, which is enough to list its kernels.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as native

from tailrace.training.export import OPSET

TABLE = Path(__file__).with_suffix(".json")


def nodes_without_kernel(graph):
    """`Operator(types)` for each node of a serialised graph that CUDA would leave to the CPU."""
    model = onnx.shape_inference.infer_shapes(onnx.load_from_string(graph), strict_mode=True)
    table = json.loads(TABLE.read_text())
    assert {found.version for found in model.opset_import if not found.domain} == {table["opset"]}
    values = [*model.graph.input, *model.graph.output, *model.graph.value_info]
    types = {value.name: value.type.tensor_type.elem_type for value in values}
    types |= {tensor.name: tensor.data_type for tensor in model.graph.initializer}
    missing = []
    for node in model.graph.node:
        if node.op_type == "Constant":
            continue
        bound = {} if node.domain else _bound_types(node, types, table["opset"])
        kernels = [] if node.domain else table["kernels"].get(node.op_type, [])
        if not any(
            all(bound[k] <= {*kernel[k]} for k in kernel if k in bound) for kernel in kernels
        ):
            missing.append(f"{node.op_type}({', '.join(sorted(set().union(*bound.values())))})")
    return missing


def _bound_types(node, types, opset):
    """The element types that a node gives to each type variable of its operator."""
    schema, bound = onnx.defs.get_schema(node.op_type, opset), {}
    for formals, names in ((schema.inputs, node.input), (schema.outputs, node.output)):
        for at, name in enumerate(names):
            if name:
                variable = formals[min(at, len(formals) - 1)].type_str
                kind = onnx.TensorProto.DataType.Name(types[name]).lower()
                bound.setdefault(variable, set()).add(kind)
    return bound


def _build_stand_ins(folder):
    providers = Path(native.__file__).parent.glob("libonnxruntime_providers_*.so")
    listing = subprocess.check_output(["readelf", "-W", "-d", "--dyn-syms", *providers], text=True)
    names = {*re.findall(r"UND (_*cu\w+|create\w+|get[A-Z]\w+)", listing)}
    (folder / "all.c").write_text("".join(f"long {name}() {{ return 0; }}\n" for name in names))
    for library in {*re.findall(r"\[(lib(?:cu|nv)\S+)\]", listing)}:
        (folder / "all.map").write_text(f"{library} {{ global: *; }};")
        linking = f"-Wl,-soname,{library},--version-script,all.map"
        subprocess.check_call(
            ["gcc", "-shared", "-fPIC", linking, "all.c", "-o", library], cwd=folder
        )


def _write_table():
    kernels = {}
    for kernel in native.get_all_opkernel_def():
        first, last = kernel.version_range
        if (
            kernel.provider == "CUDAExecutionProvider"
            and not kernel.domain
            and first <= OPSET <= last
        ):
            types = {
                variable: [name.removeprefix("tensor(").removesuffix(")") for name in names]
                for variable, names in sorted(kernel.type_constraints.items())
            }
            kernels.setdefault(kernel.op_name, []).append(types)
    lines = ",\n".join(
        f"{json.dumps(name)}: {json.dumps(kernels[name])}" for name in sorted(kernels)
    )
    head = f'"onnxruntime": "{onnxruntime.__version__}", "opset": {OPSET}'
    TABLE.write_text(f'{{{head}, "kernels": {{\n{lines}\n}}}}\n')


if __name__ == "__main__":
    if sys.argv[1:]:
        _write_table()
    else:
        with tempfile.TemporaryDirectory() as folder:
            _build_stand_ins(Path(folder))
            again = [sys.executable, "-m", __spec__.name, "write"]
            subprocess.check_call(again, env=os.environ | {"LD_LIBRARY_PATH": folder})
