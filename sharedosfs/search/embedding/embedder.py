"""Running an ONNX embedding model."""

import os
from collections.abc import Sequence
from concurrent.futures import Future

import numpy as np
from numpy.typing import NDArray

from sharedosfs.search.embedding.model import Model, ModelError
from sharedosfs.search.index.arrays import Array
from sharedosfs.search.index.vectors import HELPER, quantize

# onnxruntime reports to Microsoft unless this is set before it loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


class Embedder:
    """Safe to call from several threads at once. The work releases the GIL."""

    def __init__(self, model: Model, identity: str) -> None:
        import onnxruntime
        import tokenizers

        self.model = model
        self.identity = identity
        self._reading: tuple[str, Future[Array]] | None = None
        weights, vocabulary = model.files()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.enable_cpu_mem_arena = False
        options.log_severity_level = 4
        self._truncation = tokenizers.Truncation(model.max_tokens)
        # Neither library's errors have a common base below Exception.
        try:
            self._tokenizer = tokenizers.Tokenizer.from_file(vocabulary).compile()
        except Exception as error:
            raise ModelError(f"{vocabulary} is damaged, or is not a tokenizer") from error
        try:
            self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
            self._inputs = {given.name for given in self._session.get_inputs()}
            self.dimensions = len(self.passage("a"))
        except Exception as error:
            raise ModelError(f"{weights} is damaged, or is not an embedding model") from error

    def read_query(self, words: Sequence[str]) -> Future[Array]:
        """Start the slow half of embedding a query, which needs no weights yet. It may be asked for ahead."""
        text, reading = self.model.query_prefix + " ".join(words), self._reading
        if reading is None or reading[0] != text:
            reading = self._reading = (text, HELPER.submit(self._states, text))
        return reading[1]

    def query(self, states: Array, words: Sequence[str], weights: Sequence[float]) -> NDArray[np.float64]:
        """A unit vector in which each word counts by its weight, if the model's pooling allows."""
        vector = self._pool(states)
        if self.model.pooling == "mean" and any(weights):
            counts = [len(self._tokenize(word, special=False)) for word in words]
            # The words' tokens stand last but for one end mark. If not, the text was cut short.
            if sum(counts) < len(states) < self.model.max_tokens:
                vector = (states[-1 - sum(counts) : -1] * np.repeat(weights, counts)[:, None]).sum(0)
        return np.asarray(vector / (np.sqrt((vector * vector).sum()) or 1), np.float64)

    def passage(self, text: str) -> Array:
        return quantize(self._pool(self._states(self.model.passage_prefix + text)))

    def _pool(self, states: Array) -> Array:
        vector: Array = states.mean(0) if self.model.pooling == "mean" else states[0]
        return vector

    def _tokenize(self, text: str, *, special: bool) -> list[int]:
        text = text.encode(errors="replace").decode()
        return self._tokenizer.encode(
            text, add_special_tokens=special, padding=None, truncation=self._truncation
        ).ids

    def _states(self, text: str) -> Array:
        """One row for each token, or a single row from a model that does its own pooling."""
        # One text at a time: a quantized model's output depends on what else is in the batch.
        ids = np.array([self._tokenize(text, special=True)], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return np.atleast_2d(self._session.run(None, {name: inputs[name] for name in self._inputs})[0][0])
