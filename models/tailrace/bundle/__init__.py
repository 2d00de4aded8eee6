"""What all trained models share: `manifest.json`, `model.onnx`, the encoder and the runtime."""

GRAPH_FILE = "model.onnx"
MANIFEST_FILE = "manifest.json"
