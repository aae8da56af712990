"""Running a model's ONNX network: in this process, or in a helper where that would crash."""

import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

import numpy as np

from sharedosfs.search.index.arrays import Array
from sharedosfs.search.index.runtime import is_too_late

#: From token ids to a row for each token, or to a single row from a model that does its own pooling.
Network = Callable[[list[int]], Array]


def load_network(weights: Path) -> Network:
    return _Helper(weights).run if is_too_late() else _load(weights)


def _load(weights: Path) -> Network:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
    names = {given.name for given in session.get_inputs()}

    def run(tokens: list[int]) -> Array:
        # One text at a time: a quantized model's output depends on what else is in the batch.
        ids = np.array([tokens], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return np.atleast_2d(session.run(None, {name: inputs[name] for name in names})[0][0])

    return run


class _Helper:
    """A process that holds the network. It leaves when the connection closes."""

    def __init__(self, weights: Path) -> None:
        self._connection, theirs = Pipe()
        self._lock = threading.Lock()
        with theirs:
            command = [sys.executable, "-P", "-m", __name__, str(weights), str(theirs.fileno())]
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], start_new_session=True
            )
        weakref.finalize(self, _end, process)

    def run(self, tokens: list[int]) -> Array:
        with self._lock:
            self._connection.send(tokens)
            reply: Array | str = self._connection.recv()
        if isinstance(reply, str):
            raise RuntimeError(reply)
        return reply


def _end(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    process.wait()


def _serve(weights: Path, connection: Connection) -> None:
    network = None
    while True:
        try:
            tokens = connection.recv()
        except EOFError:
            return
        try:
            network = network or _load(weights)
            connection.send(network(tokens))
        except Exception as error:  # onnxruntime's errors have no common base below this.
            connection.send(str(error))


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), Connection(int(sys.argv[2])))
