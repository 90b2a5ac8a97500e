"""Checkpoint files: tensors and plain data, enough to answer by name without the dataset."""

import pickle
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, override

import pytorch_lightning
import torch
from pytorch_lightning.plugins.io import TorchCheckpointIO
from torch import Tensor

from tercet.common.errors import TercetError
from tercet.common.files import write_atomically
from tercet.common.memory import require_memory
from tercet.graph.graph import SplitPolicy
from tercet.inject import InjectSettings, attach_injection
from tercet.models import Model
from tercet.models.base import find_model_class
from tercet.models.serialization import (
    CHECKPOINT_FORMAT,
    deserialize_graph,
    restore_fitted_state,
    serialize_model,
)
from tercet.serving.migration import migrate_checkpoint
from tercet.serving.successor import find_successor
from tercet.training.history import HISTORY_KEY, History

_MALFORMED_ERRORS = (KeyError, TypeError, AttributeError, IndexError, ValueError, RuntimeError)


@dataclass
class Checkpoint:
    model: Model
    held_out: Tensor  # the facts of the user's training file that were moved to valid and test
    hashes: dict[str, str]  # `Graph.hashes` of the run's data
    history: History | None  # only a checkpoint from which a run can resume has one
    has_optimizer_state: bool

    @property
    def config(self) -> dict[str, Any]:
        """The run's config. It is empty if a plain Lightning Trainer wrote the file."""
        return self.model.run_config

    @property
    def split_policy(self) -> SplitPolicy:
        """With the config and the same data, it reproduces the splits of the run."""
        return self.model.graph.split_policy


class CheckpointIO(TorchCheckpointIO):
    """Makes a Trainer write atomically, and read every format without running code."""

    @override
    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        _write_content(Path(path), checkpoint)

    @override
    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return _read_content(Path(path))


def save_checkpoint(path: Path, model: Model, history: History | None = None) -> None:
    """Write `model` without optimizer state. With a `history`, a run can resume from the file."""
    content = serialize_model(model) | {
        "pytorch-lightning_version": pytorch_lightning.__version__,
        "state_dict": dict(model.state_dict()),
    }
    if history:
        content["callbacks"] = {HISTORY_KEY: vars(history)}
    _write_content(path, content)


def load_checkpoint(path: Path | str) -> Checkpoint:
    """Runs no code from the file, which names an imported model class and holds plain data."""
    content = _read_content(Path(path).expanduser())
    if successor := find_successor(Path(path).expanduser()):
        print(f"Note: {path} is superseded by {successor}, of the resumed run.", file=sys.stderr)
    try:
        history = content.get("callbacks", {}).get(HISTORY_KEY)
        return Checkpoint(
            _restore_model(content, path),
            content["held_out"].long(),
            content["hashes"],
            history=None if history is None else History(**history),
            has_optimizer_state="optimizer_states" in content,
        )
    except _MALFORMED_ERRORS as error:
        raise _build_malformed_error(path, error) from None


def _restore_model(content: dict[str, Any], path: Path | str) -> Model:
    name = content["model"]["name"]
    if not (model_class := find_model_class(name)):
        raise TercetError(
            f"{path} holds the model {name!r}, which is not registered. Import the module "
            "that defines it first: --import MODULE, or imports=[MODULE] as an override."
        )
    with torch.random.fork_rng(devices=[]):
        model = model_class(deserialize_graph(content), **content["model"]["options"])
        attach_injection(model, InjectSettings.parse(content["injection"] or {}, "inject."))
    model.load_state_dict(content["state_dict"])
    restore_fitted_state(model, content)
    model.run_config = content["config"]
    return model.eval()


def _write_content(path: Path, content: dict[str, Any]) -> None:
    with write_atomically(path) as stream:
        try:
            torch.save(content, stream)
        except RuntimeError as error:
            # A failed write surfaces as the zip writer's failure to close.
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def _read_content(path: Path) -> dict[str, Any]:
    """The content of the file at `path`, in the current format."""
    content = _load_plain_data(path)
    if not isinstance(content, dict) or content.get("producer") != "tercet":
        raise TercetError(f"{path} is not a Tercet checkpoint.")
    if content.get("format") not in range(1, CHECKPOINT_FORMAT + 1):
        raise TercetError(
            f"{path} has checkpoint format {content.get('format')!r}, newer than the format "
            f"{CHECKPOINT_FORMAT} that this version reads. Upgrade Tercet."
        )
    try:
        return migrate_checkpoint(content)
    except _MALFORMED_ERRORS as error:
        raise _build_malformed_error(path, error) from None


def _load_plain_data(path: Path) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
            require_memory(2 * size, f"Loading {path}", "Use a machine with more.")
            if archive.testzip() is not None:  # torch.load skips the checksums
                raise zipfile.BadZipFile
        return torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise TercetError(f"Cannot read the checkpoint {path}: {error.strerror}.") from None
    except zipfile.BadZipFile, EOFError, NotImplementedError, UnicodeError:
        raise TercetError(f"{path} is truncated, damaged or not a Tercet checkpoint.") from None
    except pickle.UnpicklingError, RuntimeError:
        raise TercetError(f"{path} is not a Tercet checkpoint.") from None


def _build_malformed_error(path: Path | str, cause: Exception) -> TercetError:
    reason = " ".join(str(cause).split())[:200]
    return TercetError(f"{path} is damaged: its parts do not fit together ({reason}).")
