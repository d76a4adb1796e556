"""The models, each behind a small protocol, and who gets the processor next."""

import os
import sys

# These libraries report home, or spin on a core that the next stage needs, unless told before they load.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # OpenVINO then uses its own silent stub
