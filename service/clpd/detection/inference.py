"""Running a network on a patch around each plate."""

from collections.abc import Callable, Iterable

import numpy as np

from clpd.common.arrays import Array, Quads
from clpd.imaging.pyramid import Pyramid
from clpd.models.manifest import Manifest
from clpd.models.patches import compute_patch_transform
from clpd.scheduling.tasks import InferenceRequest, Task
from clpd.text.outputs import decode_outputs
from clpd.text.recognition import Recognition

# Bounds the time and the memory of one scheduler step, however many plates there are.
_PATCHES_PER_STEP = 32


def run_on_patches[Result](
    pyramid: Pyramid,
    quads: Quads,
    manifest: Manifest,
    network: str,
    postprocess: Callable[[Array, Array], Iterable[Result]],
) -> Task[list[Result]]:
    """Return one result for each of the (n, 4, 2) `quads`.

    `postprocess` receives a batch of m outputs of `network` and the (m, 3, 3) matrices from their
    patches to the image, and returns m results.
    """
    patch, results = manifest.get_patch(network), list[Result]()
    # Aliasing would drop thin strokes for the reader. The others are trained to tolerate it.
    allow_aliasing = network != "reader"
    for start in range(0, len(quads), _PATCHES_PER_STEP):
        to_image = compute_patch_transform(patch, quads[start : start + _PATCHES_PER_STEP])
        patches = pyramid.warp_batch(to_image, patch.size_wh, allow_aliasing)
        outputs = yield InferenceRequest(network, patches)
        results.extend(postprocess(np.array(outputs), to_image))
    return results


def read_quads(pyramid: Pyramid, quads: Quads, manifest: Manifest) -> Task[list[Recognition]]:
    """Return the result of one reader pass on each of the (n, 4, 2) `quads`."""
    text = manifest.text

    def decode_batch(outputs: Array, _: Array) -> list[Recognition]:
        return decode_outputs(outputs, text.alphabet, text.temperature, text.power)

    return run_on_patches(pyramid, quads, manifest, "reader", decode_batch)
