"""Running an ONNX embedding model."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sharedosfs.search.embedding.model import Model, ModelError
from sharedosfs.search.embedding.network import load_network
from sharedosfs.search.index.arrays import Array
from sharedosfs.search.index.vectors import HELPER, quantize, unit

# A model's vocabulary has whole the everyday words of the languages that it was trained on.
_ENGLISH_WORDS = ("between", "yesterday", "because")
_OTHER_WORDS = ("zwischen", "también", "depuis", "после")


class _Reading(NamedTuple):
    text: str
    states: Future[Array]


class Embedder:
    """Turns passages and queries into vectors. It is thread-safe, and releases the GIL."""

    def __init__(self, model: Model, identity: str) -> None:
        import tokenizers

        self.model = model
        self.identity = identity
        self._reading: _Reading | None = None
        weights, vocabulary = model.files()
        self._truncation = tokenizers.Truncation(model.max_tokens)
        # Neither library's errors have a common base below Exception.
        try:
            self._tokenizer = tokenizers.Tokenizer.from_file(vocabulary).compile()
        except Exception as error:
            raise ModelError(f"{vocabulary} is damaged, or is not a tokenizer") from error
        try:
            self._network = load_network(weights)
            self.dimensions = len(self.passage("a"))
        except Exception as error:
            raise ModelError(f"{weights} is damaged, or is not an embedding model") from error
        self.is_english_only = all(map(self.knows, _ENGLISH_WORDS)) and not any(map(self.knows, _OTHER_WORDS))

    def knows(self, word: str) -> bool:
        """Whether a word is common enough to be in the model's vocabulary whole."""
        # A word with letters that the vocabulary lacks is one token too: the one for all unknown words.
        tokens = self._tokenize(f"a {word}", special=False)
        return len(tokens) == 2 and tokens != self._tokenize("a \U00010450", special=False)

    def check_length(self) -> None:
        """Try the model on as many tokens as it is set to read, and raise ModelError if it fails."""
        try:
            self._states("a " * self.model.max_tokens)
        except Exception as error:
            raise ModelError(
                f"the model cannot read {self.model.max_tokens:,} tokens; give a smaller --max-tokens"
            ) from error

    def read_query(self, words: Sequence[str]) -> Future[Array]:
        """Start the slow half of embedding a query, which needs no weights yet. It may be asked for ahead."""
        text, reading = self.model.query_prefix + " ".join(words), self._reading
        if reading is None or reading.text != text:
            reading = self._reading = _Reading(text, HELPER.submit(self._states, text))
        return reading.states

    def query(self, states: Array, words: Sequence[str], weights: Sequence[float]) -> NDArray[np.float64]:
        """A unit vector in which each word counts by its weight, if the model's pooling allows."""
        vector = self._pool(states)
        if self.model.pooling == "mean" and any(weights):
            counts = [len(self._tokenize(word, special=False)) for word in words]
            # The words' tokens stand last but for one end mark. If not, the text was cut short.
            if sum(counts) < len(states) < self.model.max_tokens:
                vector = (states[-1 - sum(counts) : -1] * np.repeat(weights, counts)[:, None]).sum(0)
        return unit(vector.astype(np.float64))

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
        return self._network(self._tokenize(text, special=True))
