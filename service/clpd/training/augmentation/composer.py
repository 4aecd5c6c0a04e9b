"""Sampling scenes whose subject is a real, synthetic or pasted plate, or a non-plate."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from clpd.common.arrays import Pixels, Quads
from clpd.geometry.quads import (
    box_to_corners,
    compute_homography,
    compute_side_lengths,
    create_centred_rectangle,
    create_rotation,
    create_scaling,
    fit_affine_frame,
    transform_points,
)
from clpd.imaging.pyramid import Pyramid
from clpd.synthetic.lettering import Colour, sample_colour
from clpd.synthetic.plates import draw_plate
from clpd.synthetic.signs import draw_hard_negative
from clpd.training.augmentation.scene import Overlay, PastedPatch, Scene
from clpd.training.data.dataset import (
    TrainingDataset,
    WeightedSampler,
    compute_hard_negative_weights,
)
from clpd.training.data.samples import create_empty_quads

# Per kind. Generating a patch takes longer than the rest of a scene, so patches are reused.
_CACHED_PATCH_COUNT = 8000
_MAX_NEGATIVE_WIDTH, _PASTED_WIDTH = 200, 144
# Most synthetic plates replace a real one, since the vehicle distinguishes a plate from a sign.
_OFF_VEHICLE_PROBABILITY = 0.2
_FLAT_PANEL_PROBABILITY, _PLATE_COLOURED_PANEL_PROBABILITY = 0.28, 0.55
_NEGATIVE_ON_STREET_PROBABILITY = 0.5


class SceneComposer:
    def __init__(self, dataset: TrainingDataset, seed: int, cache_bytes: int = 2**30) -> None:
        self.dataset = dataset
        self._seed, self._free_cache_bytes = seed, cache_bytes
        self._patch_cache: dict[tuple[bool, int], PastedPatch] = {}

    def sample_plate_from(self, rng: Generator, sampler: WeightedSampler) -> Scene:
        sample = sampler.draw(rng)
        index = int(rng.integers(len(sample.corners)))
        scene = Scene(sample, self.dataset.pyramids[sample.path], sample.corners[index], index)
        if sample.is_crop:
            scene.window = box_to_corners((0, 0, scene.pyramid.width, scene.pyramid.height))
        return scene

    def sample_real_plate(self, rng: Generator) -> Scene:
        return self.sample_plate_from(rng, self.dataset.with_plates)

    def sample_distant_plate(self, rng: Generator) -> Scene:
        return self.sample_plate_from(rng, self.dataset.with_distant_plates)

    def sample_plate_with_corners(self, rng: Generator) -> Scene:
        return self.sample_plate_from(rng, self.dataset.with_corners)

    def sample_crop(self, rng: Generator) -> Scene:
        return self.sample_plate_from(rng, self.dataset.crops or self.dataset.with_plates)

    def sample_synthetic_plate(self, rng: Generator) -> Scene:
        return self._mount(rng, self._get_cached_patch(rng, is_plate=True), exact=True)

    def generate_synthetic_plate(self, rng: Generator) -> Scene:
        """Bypasses the cache, since the reader would overfit to the texts of reused plates."""
        return self._mount(rng, _generate_plate_patch(rng), exact=True)

    def sample_pasted_crop(self, rng: Generator) -> Scene:
        crop = self.sample_crop(rng)
        width, height = compute_side_lengths(crop.subject).clip(1)
        size_wh = _PASTED_WIDTH, int(np.clip(_PASTED_WIDTH * height / width, 16, _PASTED_WIDTH))
        corners = box_to_corners((0, 0, *size_wh))
        pixels = crop.pyramid.warp(compute_homography(corners, crop.subject), size_wh)
        pasted_patch = PastedPatch(
            Pyramid(cv2.cvtColor(pixels, cv2.COLOR_BGR2BGRA)), corners, create_empty_quads()
        )
        return self._mount(rng, pasted_patch, exact=False)

    def sample_background(self, rng: Generator) -> Scene:
        return self._sample_region(rng, self.dataset.without_plates)

    def sample_whole_background(self, rng: Generator) -> Scene:
        """At the coarsest pyramid level, a whole image is a plate-like rectangle on a blank."""
        scene = self.sample_background(rng)
        if not len(scene.sample.corners):
            scene.subject = box_to_corners((0, 0, scene.pyramid.width, scene.pyramid.height))
        return scene

    def sample_street_background(self, rng: Generator) -> Scene:
        return self._sample_region(rng, self.dataset.with_plates)

    def sample_synthetic_negative(self, rng: Generator) -> Scene:
        on_street = rng.random() < _NEGATIVE_ON_STREET_PROBABILITY
        scene = (self.sample_street_background if on_street else self.sample_background)(rng)
        pasted_patch = self._get_cached_patch(rng, is_plate=False)
        subject = _create_upright_quad(
            rng, scene.subject, pasted_patch.pyramid.height / pasted_patch.pyramid.width
        )
        low, high = subject.min(0), subject.max(0)
        plates = scene.sample.corners
        if ((plates.min(1) < high) & (plates.max(1) > low)).all(1).any():
            return scene  # a synthetic negative must not cover a labelled plate
        return replace(scene, subject=subject, pasted_patch=(pasted_patch, subject))

    def sample_blanked_plate(self, rng: Generator) -> Scene:
        """A plate covered with a flat colour: its outline and its vehicle must not suffice."""
        scene = self.sample_real_plate(rng)
        cover = transform_points(
            create_centred_rectangle(*rng.uniform(1.05, (1.2, 1.5))),
            fit_affine_frame(scene.subject),
        )
        colour = (int(rng.integers(30, 170)),) * 3 if rng.random() < 0.5 else sample_colour(rng)
        sample = scene.sample.drop_plate(scene.plate_index)
        return Scene(sample, scene.pyramid, cover, overlays=[Overlay(cover, 0, colour)])

    def sample_mined_negative(self, rng: Generator) -> Scene:
        if not self.dataset.with_hard_negatives:
            return self.sample_street_background(rng)
        sample = self.dataset.with_hard_negatives.draw(rng)
        weights = compute_hard_negative_weights(sample)
        subject = rng.choice(sample.hard_negatives, p=weights / weights.sum())
        return Scene(sample, self.dataset.pyramids[sample.path], subject)

    def sample_backdrop(self, rng: Generator, size_wh: tuple[int, int]) -> Pixels | None:
        """Return clutter to surround an image that is smaller than its tile."""
        sample = self.dataset.without_plates.draw(rng)
        if len(sample.corners):
            return None
        pyramid = self.dataset.pyramids[sample.path]
        step = rng.uniform(0.4, 1) * min(pyramid.width / size_wh[0], pyramid.height / size_wh[1])
        shift = rng.random(2) * ((pyramid.width, pyramid.height) - np.multiply(size_wh, step))
        return pyramid.warp(create_scaling(step, step, shift), size_wh, allow_aliasing=True)

    def _sample_region(self, rng: Generator, sampler: WeightedSampler) -> Scene:
        sample = sampler.draw(rng)
        pyramid = self.dataset.pyramids[sample.path]
        width = max(pyramid.width, pyramid.height) * np.exp(rng.uniform(-3, -1))
        centre = rng.uniform(0.03, 0.97, 2) * (pyramid.width, pyramid.height)
        return Scene(
            sample, pyramid, create_centred_rectangle(width, width / rng.uniform(1, 4.5)) + centre
        )

    def _mount(self, rng: Generator, pasted_patch: PastedPatch, exact: bool) -> Scene:
        width, height = compute_side_lengths(pasted_patch.corners)
        if rng.random() < _OFF_VEHICLE_PROBABILITY:
            scene = self.sample_background(rng)
            subject = _create_upright_quad(rng, scene.subject, height / width)
        else:
            scene = self.sample_real_plate(rng)
            old_width, old_height = compute_side_lengths(scene.subject).clip(1)
            width *= rng.uniform(0.7, 1.05)  # seen from the side
            cover = 1.12 * max(old_width / width, old_height / height)
            shape = create_centred_rectangle(cover * width / old_width, cover * height / old_height)
            subject = transform_points(
                shape * rng.normal(1, 0.025, (4, 2)), fit_affine_frame(scene.subject)
            )
        others = scene.sample.drop_plate(scene.plate_index)
        relabelled = replace(
            others,
            corners=np.concatenate([[subject], others.corners]),
            boxes=np.concatenate([[subject], others.boxes]),
            exact=np.concatenate([[exact], others.exact]),
        )
        scene = Scene(relabelled, scene.pyramid, subject, 0, (pasted_patch, subject))
        if rng.random() < _FLAT_PANEL_PROBABILITY and not len(others.corners):
            panel = transform_points(
                create_centred_rectangle(*rng.uniform((1.2, 1.5), (3.5, 6))),
                fit_affine_frame(subject),
            )
            is_plate_coloured = rng.random() < _PLATE_COLOURED_PANEL_PROBABILITY
            colour = (
                _estimate_background_colour(pasted_patch)
                if is_plate_coloured
                else sample_colour(rng, 20, 235)
            )
            scene.underlays.append(Overlay(panel, 0, colour))
        return scene

    def _get_cached_patch(self, rng: Generator, is_plate: bool) -> PastedPatch:
        key = is_plate, int(rng.integers(_CACHED_PATCH_COUNT))
        if not (pasted_patch := self._patch_cache.get(key)):
            pasted_patch = (_generate_plate_patch if is_plate else _generate_negative_patch)(
                np.random.default_rng([self._seed, *key])
            )
            if (size := pasted_patch.pyramid.max_bytes) <= self._free_cache_bytes:
                self._patch_cache[key] = pasted_patch
                self._free_cache_bytes -= size
        return pasted_patch


def _generate_plate_patch(rng: Generator) -> PastedPatch:
    drawn = draw_plate(rng)
    return PastedPatch(
        Pyramid(drawn.pixels), drawn.corners, drawn.lines, tuple(drawn.rows), tuple(drawn.centres)
    )


def _generate_negative_patch(rng: Generator) -> PastedPatch:
    pixels = draw_hard_negative(rng)
    scale = min(1, _MAX_NEGATIVE_WIDTH / pixels.shape[1])
    pixels = cv2.resize(pixels, None, None, scale, scale, cv2.INTER_AREA)
    return PastedPatch(
        Pyramid(pixels), box_to_corners((0, 0, pixels.shape[1], len(pixels))), create_empty_quads()
    )


def _estimate_background_colour(pasted_patch: PastedPatch) -> Colour:
    """Return the patch's median colour, scaled by the mean gain of compositing."""
    blue, green, red, _ = 0.85 * np.median(pasted_patch.pyramid.pixels[::6, ::6], (0, 1))
    return int(blue), int(green), int(red)


def _create_upright_quad(rng: Generator, quad: Quads, height_ratio: float) -> Quads:
    width = compute_side_lengths(quad)[0]
    shape = create_centred_rectangle(width, width * height_ratio * rng.uniform(0.9, 1.3))
    return transform_points(
        shape, create_scaling(1, 1, quad.mean(0)) @ create_rotation(rng.normal(0, 3))
    )
