import numpy as np
import pytest
import torch

from clpd.errors import ModelError
from clpd.geometry.quads import box_to_corners, create_rotation, transform_points
from clpd.models.conventions import STRIDE, decode_corner_offsets
from clpd.models.onnx import OnnxNetwork
from clpd.models.registry import NETWORKS
from clpd.models.torchscript import TorchNetwork, load_torchscript
from clpd.networks.backbones import BACKBONES
from clpd.networks.blocks import DepthwiseUpsample
from clpd.networks.finder import Finder
from clpd.networks.reader import Reader
from clpd.networks.refiner import REFINER_CONFIG, Refiner
from clpd.networks.weights import load_pretrained_weights
from clpd.synthetic.scenes import Car, draw_street
from clpd.text.alphabet import ALPHABET, build_class_map
from clpd.training.data.loader import BatchLoader
from clpd.training.export import quantization
from clpd.training.export.networks import export_network
from clpd.training.loop import Job, fit
from clpd.training.tasks import reader_task
from clpd.training.tasks.base import ModelConfig, get_task
from clpd.training.tasks.corner_loss import compute_corner_loss
from clpd.training.tasks.finder_task import build_finder_targets, join_targets
from clpd.training.tasks.finder_task import compute_loss as compute_finder_loss


@pytest.mark.slow
@pytest.mark.parametrize("backbone", BACKBONES)
def test_every_backbone_overfits_a_few_images_and_survives_export(backbone, tmp_path):
    streets = [
        draw_street(n, (64, 64), [Car((20 + 8 * n, 44 - 8 * n), 24 + 2 * n)]) for n in range(4)
    ]
    pixels = np.stack([street.pixels for street in streets])
    targets = [
        build_finder_targets(
            street.corners, street.corners, np.ones(1, bool), np.zeros((0, 4, 2)), 8
        )
        for street in streets
    ]
    batch = {"pixels": pixels, **join_targets(targets)}
    torch.manual_seed(0)
    network = Finder(backbone)
    fit(
        network,
        Job(
            backbone,
            BatchLoader(lambda _: batch, 0),
            compute_finder_loss,
            100,
            4e-3,
            tmp_path / "checkpoint",
        ),
    )
    stored = export_network(network, pixels.repeat(2, 0), tmp_path / "finder")
    runtimes = (
        TorchNetwork(stored.torchscript.read(tmp_path), "cpu"),
        OnnxNetwork(stored.onnx.read(tmp_path)),
    )
    for run in runtimes:
        assert run(np.zeros((3, 96, 32, 3), np.uint8)).shape == (3, 12, 4, 12)
        for street, cells in zip(streets, run(pixels), strict=True):
            row, column = np.unravel_index(cells[..., :4].mean(2).argmax(), (8, 8))
            corners = decode_corner_offsets(cells[row, column, 4:]).reshape(4, 2)
            corners += np.add((column, row), 0.5) * STRIDE
            assert np.abs(corners - street.corners[0]).max() < 3


def test_the_upsampler_trains_as_the_transposed_convolution_it_exports():
    layer, features = DepthwiseUpsample(5), torch.randn(2, 5, 3, 4)
    torch.nn.init.normal_(layer.weight)
    assert torch.allclose(layer.train()(features), layer.eval()(features))


@pytest.mark.parametrize("degrees", [0, 30])
def test_a_box_only_label_accepts_any_plate_that_fills_it(degrees):
    box, tilted = box_to_corners((0, 0, 80, 30)), np.array([[0, 0], [80, 10], [80, 30], [0, 20.0]])

    def loss(quad):
        predicted, boxes = (
            torch.tensor(transform_points(q, create_rotation(degrees)))[None] for q in (quad, box)
        )
        return compute_corner_loss(predicted, predicted, boxes, torch.tensor([False])).item()

    assert loss(tilted) == pytest.approx(loss(box))
    assert min(loss(tilted * 1.2), loss(tilted * 0.7)) > loss(box) + 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "build",
    [lambda: Finder("nano"), lambda: Refiner((112, 64), REFINER_CONFIG)],
    ids=["stride 4", "stride 2"],
)
def test_the_rewritten_stem_computes_what_the_plain_one_does(build, tmp_path, monkeypatch):
    torch.manual_seed(0)
    network, pixels = (
        build(),
        np.random.default_rng(0).integers(256, size=(8, 64, 128, 3), dtype=np.uint8),
    )
    pixels = pixels[:, :, :112].copy() if isinstance(network, Refiner) else pixels
    for _ in range(30):  # settles the batch norms, so that every layer carries a signal
        network(torch.from_numpy(pixels))
    rewritten = export_network(network, pixels, tmp_path / "rewritten")
    monkeypatch.setattr(quantization, "_feed_pixels_to_stem", lambda graph: None)
    plain = export_network(network, pixels, tmp_path / "plain")
    first, second = (OnnxNetwork(each.onnx.read(tmp_path))(pixels) for each in (rewritten, plain))
    assert rewritten.onnx.sha256 != plain.onnx.sha256
    assert np.abs(first - second).max() <= 0.25 * np.abs(first - np.roll(first, 1, 0)).max()


def test_wider_network_reproduces_its_pretrained_weights(release_0_2, street):
    old = load_torchscript((release_0_2 / "model_store/clpd-nano/refiner.pt").read_bytes())
    load_pretrained_weights(new := Refiner((112, 64), REFINER_CONFIG), old.state_dict())
    patch = torch.from_numpy(street.pixels[None, 368:432, 174:286].copy())
    assert sum(map(torch.numel, new.parameters())) > sum(map(torch.numel, old.parameters()))
    torch.testing.assert_close(new.eval()(patch), old(patch), atol=0.05, rtol=0)


@pytest.mark.parametrize("name", ["finder", "refiner", "reader"])
def test_large_network_reproduces_the_nano_weights_that_it_loads(name, street):
    patches = {name: kind.patch for name, kind in NETWORKS.items() if kind.patch}
    nano, large = (
        get_task(name).build(ModelConfig(b, ALPHABET, patches)) for b in ("nano", "large")
    )
    load_pretrained_weights(large, nano.state_dict())
    width, height = patches[name].size_wh if name in patches else (128, 64)
    parts = [street.pixels[368 : 368 + height, x : x + width] for x in (0, 100, 150)]
    pixels = torch.from_numpy(np.stack(parts))
    assert sum(map(torch.numel, large.parameters())) > 2 * sum(map(torch.numel, nano.parameters()))
    torch.testing.assert_close(large(pixels), nano(pixels), atol=0.02, rtol=0)


@pytest.mark.parametrize(
    ("predicted_text", "label", "kind", "has_low_loss"),
    [
        ("AB 1", "AB 1", "synthetic", True),
        ("AB1", "AB 1", "synthetic", False),
        ("AB 1\n2", "AB12", "labelled", True),
        ("AO", "A0", "labelled", False),
        ("AO", "A0", "model-labelled", True),
        ("A0", "AO", "model-labelled", True),
        ("AB", "A\nB", "model-labelled", False),
    ],
)
def test_reader_loss_merges_classes_that_the_label_cannot_distinguish(
    predicted_text, label, kind, has_low_loss
):
    classes = build_class_map(ALPHABET)
    logits = torch.zeros(Reader.STEPS, len(classes) + 1)
    logits[:, 0] = 15
    for index, character in enumerate(predicted_text):
        logits[2 * index, classes[character]] = 30
    batch = {
        "labels": torch.tensor([[classes[character] for character in label]]),
        "step_classes": torch.full((1, Reader.STEPS), -1),
        "counts": torch.tensor([len(label)]),
        "has_text": torch.tensor([True]),
        "legibility": torch.tensor([0]),
        "is_synthetic": torch.tensor([kind == "synthetic"]),
        "is_model_labelled": torch.tensor([kind == "model-labelled"]),
    }
    cost = reader_task.compute_loss(torch.cat([torch.zeros(4), logits.flatten()])[None], batch)[
        "text"
    ]
    assert cost < 0.1 if has_low_loss else cost > 5


def test_stored_weight_without_a_tensor_is_an_error():
    weights = Refiner((112, 64), REFINER_CONFIG).state_dict() | {"renamed.0.weight": torch.zeros(1)}
    with pytest.raises(ModelError, match=r"renamed\.0\.weight"):
        load_pretrained_weights(Refiner((112, 64), REFINER_CONFIG), weights)
