"""Loading onnxruntime, which reports to Microsoft unless told not to, and crashes if it follows usearch."""

import importlib
import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def is_too_late() -> bool:
    # usearch exports part of a C++ library of its own.
    return "usearch.compiled" in sys.modules and "onnxruntime" not in sys.modules


def load_runtime() -> None:
    """To be called before usearch is imported."""
    if not is_too_late():
        importlib.import_module("onnxruntime")
