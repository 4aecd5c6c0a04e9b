"""Every network that a model can hold. Warm-up, batching, export and training read this."""

from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, PositiveInt


class Patch(BaseModel):
    """The geometry of a network's input, which shows one plate."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    size_wh: tuple[PositiveInt, PositiveInt]
    """Width and height of the input, in pixels."""
    plate_wh: tuple[PositiveInt, PositiveInt]
    """The size to which the plate is stretched, in the centre of the input."""
    perspective: bool = True
    """False for an affine warp, which suits a candidate whose perspective is mostly noise."""


class NetworkKind(NamedTuple):
    """How one of a model's networks is trained and fed."""

    # The module of its training task. A string, because serving must not import torch.
    task: str
    steps_setting: str  # a field of `TrainingConfig`
    batch_factor: int  # times `TrainingConfig.batch_size`
    patch: Patch | None = None  # for a new network; None takes images of any size
    required: bool = False
    is_borrowed: bool = False  # from the bundled model, by a model that lacks it


NETWORKS = {
    "finder": NetworkKind("clpd.training.tasks.finder_task", "finder_steps", 1, required=True),
    "screener": NetworkKind(
        "clpd.training.tasks.screener_task",
        "screener_steps",
        8,
        Patch(size_wh=(64, 32), plate_wh=(42, 18), perspective=False),
    ),
    "refiner": NetworkKind(
        "clpd.training.tasks.refiner_task",
        "refiner_steps",
        4,
        Patch(size_wh=(112, 64), plate_wh=(72, 36), perspective=False),
        required=True,
    ),
    "lines": NetworkKind(
        "clpd.training.tasks.lines_task",
        "line_steps",
        2,
        Patch(size_wh=(128, 64), plate_wh=(120, 58)),
        is_borrowed=True,
    ),
    "reader": NetworkKind(
        "clpd.training.tasks.reader_task",
        "reader_steps",
        3,
        Patch(size_wh=(160, 48), plate_wh=(146, 44)),
        is_borrowed=True,
    ),
    "occlusion": NetworkKind(
        "clpd.training.tasks.occlusion_task",
        "occlusion_steps",
        4,
        Patch(size_wh=(128, 64), plate_wh=(88, 38)),
        is_borrowed=True,
    ),
}
