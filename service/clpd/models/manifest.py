"""A model's `manifest.json`: the directory's files, and the settings that belong to the weights."""

import hashlib
import json
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from clpd.errors import ModelError, format_validation_errors
from clpd.models.config import (
    Calibration,
    Cascade,
    Fraction,
    OcclusionRecovery,
    Refinement,
    Rereading,
    Rows,
    Scoring,
    Screening,
    Search,
    Section,
    SeedCalibration,
    Suppression,
    Thresholds,
    Truncation,
)
from clpd.models.conventions import ALIGNMENT, STRIDE
from clpd.models.migrations import MIGRATIONS
from clpd.models.redaction import RedactionConfig
from clpd.models.registry import NETWORKS, Patch

FORMAT_VERSION = 4
FILE_NAME = "manifest.json"
DEFAULT_MODEL = "clpd-nano"


class StoredFile(Section):
    """A file in the model directory."""

    name: str = Field(pattern=r"^\w[\w.-]*$")
    """File name, without a directory."""
    sha256: str
    """Checksum, verified whenever the file is read."""

    @classmethod
    def from_path(cls, path: Path) -> StoredFile:
        """Describe the existing file at `path`."""
        return cls(name=path.name, sha256=hashlib.sha256(path.read_bytes()).hexdigest())

    def read(self, directory: Path) -> bytes:
        """Return the file's content. Raises ModelError if it is missing or was modified."""
        path = directory / self.name
        try:
            content = path.read_bytes()
        except OSError as error:
            raise ModelError(f"Cannot read the model file {path}: {error.strerror}.") from error
        if hashlib.sha256(content).hexdigest() != self.sha256:
            raise ModelError(f"{path} does not match its manifest's checksum. Restore the file.")
        return content


class Text(Section):
    """How the reader's outputs are decoded."""

    alphabet: str = Field(min_length=1)
    """The characters, in the order of the reader's classes."""
    temperature: float = Field(1, gt=0)
    """Divisor of the CTC logits."""
    power: float = Field(1, ge=1)
    """Exponent that turns a text's probability into its confidence."""


class StoredNetwork(Section):
    """One network's files, which all hold the same weights, and its input and output formats."""

    weights: StoredFile | None = None
    """Plain safetensors weights, from which training starts. Absent in formats 1 and 2."""
    torchscript: StoredFile
    """The network for the torch runtime, on a CPU or a GPU."""
    onnx: StoredFile
    """The network for ONNX Runtime, on a CPU."""
    patch: Patch | None = None
    """The input's geometry, for every network but the finder."""
    text: Text | None = None
    """For the reader only."""
    threshold: Fraction = Field(0.5, exclude_if=lambda value: value == 0.5)
    """For `occlusion` only: the probability above which a plate is partly hidden."""

    @property
    def files(self) -> list[StoredFile]:
        """Every file that the manifest lists for this network."""
        return [file for file in (self.weights, self.torchscript, self.onnx) if file]


class Input(Section):
    """The tensor conventions that the networks were built for. They cannot be changed."""

    layout: Literal["NHWC uint8 BGR"] = "NHWC uint8 BGR"
    """Axis order, type and channel order of every input."""
    stride: int = STRIDE
    """Input pixels per finder cell."""
    alignment: int = ALIGNMENT
    """The finder's input sides are multiples of this."""


class Manifest(Section):
    """The content of `manifest.json`, in the current format."""

    format_version: Literal[4] = 4
    """Older formats are migrated when they are read."""
    name: str
    """With `version`, the `model` field of responses."""
    version: str
    """Free text."""
    backbone: str
    """The finder's architecture, as in `clpd train --backbone`."""
    input: Input = Input()
    networks: dict[str, StoredNetwork]
    search: Search = Search()
    cascade: Cascade | None = None
    """Without it, the whole image is searched at the scale that `search` gives."""
    thresholds: Thresholds = Thresholds()
    screening: Screening = Screening()
    refinement: Refinement = Refinement()
    scoring: Scoring = Scoring()
    calibration: Calibration = Calibration()
    seed_calibration: SeedCalibration = SeedCalibration()
    suppression: Suppression = Suppression()
    occlusion_recovery: OcclusionRecovery = OcclusionRecovery()
    truncation: Truncation = Truncation()
    rereading: Rereading = Rereading()
    rows: Rows = Rows()
    redaction: RedactionConfig = RedactionConfig()
    data: dict[str, int] = Field({})
    """Number of images in each training directory."""
    training: list[dict[str, Any]] = Field([])
    """The settings of each training run that led to these weights."""
    figures: dict[str, float] = Field({})
    """Metrics on the validation images."""
    notes: dict[str, Any] = Field({})
    """Any JSON of the model's owner. clpd only preserves it."""

    @model_validator(mode="after")
    def _check_networks(self) -> Self:
        if self.input != Input():
            raise ValueError(f"it specifies an unsupported input: {self.input}")
        if missing := [
            name for name, kind in NETWORKS.items() if kind.required and name not in self.networks
        ]:
            raise ValueError(f"it lists no {' or '.join(missing)} network")
        for name, stored in self.networks.items():
            if name not in NETWORKS:
                raise ValueError(f"networks.{name} is none of {', '.join(NETWORKS)}")
            if NETWORKS[name].patch and not stored.patch:
                raise ValueError(f"networks.{name} needs its patch")
            if name == "reader" and not stored.text:
                raise ValueError("networks.reader needs its text")
        return self

    @property
    def label(self) -> str:
        """Name and version, as responses give them."""
        return f"{self.name} {self.version}"

    @property
    def text(self) -> Text:
        """The reader's decoding settings."""
        text = self.networks["reader"].text
        assert text
        return text

    def get_patch(self, network: str) -> Patch:
        """Return the input geometry of `network`, which must not be the finder."""
        patch = self.networks[network].patch
        assert patch
        return patch

    def write(self, directory: Path) -> None:
        """Write `manifest.json` into `directory`."""
        text = self.model_dump_json(indent=2, exclude_none=True)
        (directory / FILE_NAME).write_text(text + "\n", encoding="utf-8")


class _Versioned(BaseModel, extra="allow"):
    format_version: int = Field(ge=1)


def read_manifest(directory: Path) -> Manifest:
    """Read and migrate the manifest in `directory`. Raises ModelError with the cause."""
    path = directory / FILE_NAME
    try:
        stored = _Versioned.model_validate(json.loads(path.read_bytes()))
        if stored.format_version > FORMAT_VERSION:
            raise ModelError(
                f"{path} has format version {stored.format_version}. Upgrade clpd to open it."
            )
        content = stored.model_dump()
        for migrate in MIGRATIONS[stored.format_version - 1 :]:
            content = migrate(content)
        return Manifest.model_validate(content)
    except OSError as error:
        raise ModelError(f"No model in {directory}: {FILE_NAME}: {error.strerror}.") from error
    except ValidationError as error:
        raise ModelError(
            f"{path} is damaged: {format_validation_errors(error.errors())}"
        ) from error
    except ValueError as error:
        raise ModelError(f"{path} is damaged, or is not JSON in UTF-8: {error}.") from error


def resolve_model_directory(model: str | Path) -> Path:
    """Return the directory of the bundled model named `model`, or else `model` as a path."""
    package = Path(__file__).resolve().parent.parent
    # The wheel has the store inside the package; a checkout has it at the top level.
    stores = package / "model_store", package.parent.parent / "model_store"
    bundled = [store / model for store in stores if Path(model).name == model]
    return next((directory for directory in bundled if directory.is_dir()), Path(model))
