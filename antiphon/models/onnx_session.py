from pathlib import Path

import onnxruntime


def onnx_session(model: Path | bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Threads that spin on after a run take a core from the next stage.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Lengths differ on every run, so plans kept per shape would only pile up.
    options.enable_mem_pattern = False
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
