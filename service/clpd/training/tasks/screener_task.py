"""The screener's training task: the refiner's, for a tenth of its computation."""

from numpy.random import Generator

from clpd.networks.refiner import SCREENER_CONFIG, Refiner
from clpd.training.augmentation.composer import SceneComposer
from clpd.training.tasks import refiner_task
from clpd.training.tasks.base import Batch, ModelConfig

# The screener sees only the finder's uncertain candidates: mostly clutter, with rough corners.
_PLATE_FRACTION = 0.5
_JITTER_STDS = {0.03: 0.2, 0.06: 0.35, 0.09: 0.3, 0.13: 0.15}
compute_loss = refiner_task.compute_loss


def build(model_config: ModelConfig) -> Refiner:
    return Refiner(model_config.patches["screener"].size_wh, SCREENER_CONFIG)


def make_batch(
    model_config: ModelConfig, composer: SceneComposer, rng: Generator, size: int
) -> Batch:
    patch = model_config.patches["screener"]
    return refiner_task.render_candidates(patch, composer, rng, size, _PLATE_FRACTION, _JITTER_STDS)
