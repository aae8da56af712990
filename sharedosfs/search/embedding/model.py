"""Which embedding model a store uses, and where its files are. Only `download` uses the network."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from hashlib import sha256
from pathlib import Path
from typing import Any

DEFAULT_NAME = "Xenova/all-MiniLM-L6-v2"
_DEFAULT_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_TOKENIZER = "tokenizer.json"
NO_MODEL = "none"
#: The models that `--model` knows by a short name, with their settings.
PRESETS: dict[str, dict[str, str | float]] = {
    "multilingual": {
        "name": "ibm-granite/granite-embedding-97m-multilingual-r2",
        "revision": "d0638e6c9b1f30388df3fd3187951b547c422883",
        "file": "onnx/model_quint8_avx2.onnx",
        "pooling": "cls",
        "unrelated": 0.75,
    }
}


class ModelError(Exception):
    """The model cannot be used. The message names the cause."""


class ModelMissingError(ModelError):
    """The model has not been downloaded."""


@dataclass(frozen=True)
class Model:
    name: str = DEFAULT_NAME  # A Hugging Face repository, an absolute folder, or "none".
    revision: str = ""
    file: str = "onnx/model_quantized.onnx"
    pooling: str = "mean"
    query_prefix: str = ""
    passage_prefix: str = ""
    max_tokens: int = 256
    unrelated: float = 0.2  # The cosine that this model gives to texts with nothing in common.

    @classmethod
    def from_settings(cls, table: Mapping[str, Any]) -> "Model":
        kinds = {field.name: type(field.default) for field in fields(cls)}
        for key, value in table.items():
            if key not in kinds:
                raise ModelError(f"unknown model setting {key!r}; choose from {', '.join(kinds)}")
            if not isinstance(value, (int, float) if kinds[key] is float else kinds[key]):
                raise ModelError(f"the model setting {key!r} must be of type {kinds[key].__name__}")
        model = cls(**table)
        if model.pooling not in ("mean", "cls"):
            raise ModelError(f"unknown pooling {model.pooling!r}; choose mean or cls")
        if not 8 <= model.max_tokens <= 8192:
            raise ModelError("the model's max_tokens must be from 8 to 8192")
        if not -1 <= model.unrelated < 1:
            raise ModelError("the model's `unrelated` is a cosine, from -1 to below 1")
        return model

    def files(self) -> tuple[Path, Path]:
        """The weights and the tokenizer."""
        if self.name == NO_MODEL:
            raise ModelError("this store is set to use no model")
        folder = Path(self.name) if self._is_folder else self._cached_folder()
        for path in (folder / self.file, folder / _TOKENIZER):
            if not path.is_file():
                if self._is_folder:
                    raise ModelError(f"{path} is missing")
                raise ModelMissingError(f"{self.name} is not downloaded yet")
        return folder / self.file, folder / _TOKENIZER

    def identity(self) -> str:
        """Differs between any two models whose vectors must not be mixed."""
        recipe = asdict(self) | {"name": "", "revision": "", "file": "", "unrelated": 0, "query_prefix": ""}
        hashed = sha256(json.dumps(recipe).encode())
        for path in self.files():
            with path.open("rb") as stream:
                while block := stream.read(2**20):
                    hashed.update(block)
        return hashed.hexdigest()[:16]

    def download(self, *, again: bool = False) -> None:
        """Fetch the files into Hugging Face's cache, with its progress bar."""
        os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
        os.environ["HF_HUB_ETAG_TIMEOUT"] = "15"
        from huggingface_hub import hf_hub_download

        try:
            for name in (_TOKENIZER, self.file):
                hf_hub_download(self.name, name, revision=self._revision, force_download=again)
        except Exception as error:  # Its HTTP client's errors pass through it.
            reason = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
            raise ModelError(f"could not download {self.name}: {reason}") from error

    @property
    def is_downloadable(self) -> bool:
        return self.name != NO_MODEL and not self._is_folder

    @property
    def _is_folder(self) -> bool:
        return os.path.isabs(self.name)

    @property
    def _revision(self) -> str:
        return self.revision or (_DEFAULT_REVISION if self.name == DEFAULT_NAME else "main")

    def _cached_folder(self) -> Path:
        # Hugging Face documents this layout. Importing its client to ask would add 20 MB to every mount.
        home = os.environ.get("HF_HOME") or Path(
            os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface"
        )
        chosen = (
            os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE") or Path(home, "hub")
        )
        cache = Path(os.path.expandvars(chosen)).expanduser()
        repository = cache / f"models--{self.name.replace('/', '--')}"
        reference = repository / "refs" / self._revision
        return (
            repository
            / "snapshots"
            / (reference.read_text().strip() if reference.is_file() else self._revision)
        )
