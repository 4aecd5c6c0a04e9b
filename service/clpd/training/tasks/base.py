"""The interface between the training loop and each network's task module."""

from importlib import import_module
from typing import NamedTuple, Protocol, cast

from numpy.random import Generator
from torch import Tensor, nn

from clpd.common.arrays import Array
from clpd.models.registry import NETWORKS, Patch
from clpd.networks.backbones import BACKBONES
from clpd.training.augmentation.composer import SceneComposer

Batch = dict[str, Array]


class ModelConfig(NamedTuple):
    """The architecture parameters that differ between models."""

    backbone: str
    alphabet: str
    patches: dict[str, Patch]

    @property
    def is_wide(self) -> bool:
        return BACKBONES[self.backbone].is_wide


class TrainingTask(Protocol):
    def build(self, model_config: ModelConfig) -> nn.Module: ...

    def make_batch(
        self, model_config: ModelConfig, composer: SceneComposer, rng: Generator, size: int
    ) -> Batch: ...

    def compute_loss(self, outputs: Tensor, batch: dict[str, Tensor]) -> dict[str, Tensor]: ...


def get_task(network: str) -> TrainingTask:
    return cast(TrainingTask, import_module(NETWORKS[network].task))
