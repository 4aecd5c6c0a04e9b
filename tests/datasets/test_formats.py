import json

import numpy as np
import pytest
from PIL import Image

from clpd.datasets.discovery import read_datasets
from clpd.errors import LabelError
from tests.support import encode_with_pillow

JPEG = encode_with_pillow(Image.new("RGB", (200, 100)), "JPEG")
CORNERS = [[40, 30], [120, 40], [120, 60], [40, 50]]
BOX = [40, 30, 120, 60]
LINE = json.dumps(
    {"file": "cars\\straße.jpg", "plates": [{"quad": CORNERS, "text": "皖A"}]}, ensure_ascii=False
)
YOLO_BOX, YOLO_POINTS = "0.4 0.45 0.4 0.3", ["0.2 0.3", "0.6 0.4", "0.6 0.6", "0.2 0.5"]


def write_and_read(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    [images] = read_datasets([directory]).values()
    return images


def assert_plate(image, corners=CORNERS):
    [plate] = image.plates
    assert plate.box == pytest.approx(BOX, abs=0.01)
    assert (
        plate.corners is None if corners is None else np.allclose(plate.corners, corners, atol=0.01)
    )


def create_coco_json(**annotation):
    car = {"image_id": 7, "category_id": 1, "bbox": [0, 0, 200, 100]}
    plate = {"image_id": 7, "category_id": 2, "bbox": [40, 30, 80, 30], **annotation}
    return json.dumps(
        {
            "images": [{"id": 7, "file_name": "a.jpg", "width": 200, "height": 100}],
            "categories": [{"id": 1, "name": "car"}, {"id": 2, "name": "License_Plate"}],
            "annotations": [car, plate],
        }
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_jsonl_accepts_windows_encodings_and_paths(tmp_path, encoding):
    labels = f"{LINE}\r\n\r\n".encode(encoding)
    [image] = write_and_read(tmp_path, {"labels.jsonl": labels, "cars/straße.jpg": JPEG})
    assert_plate(image)
    assert image.plates[0].text == "皖A"


@pytest.mark.parametrize(
    ("numbers", "corners"),
    [
        (YOLO_BOX, None),
        (" ".join(YOLO_POINTS), CORNERS),
        (" ".join(reversed(YOLO_POINTS)), CORNERS),
        (" ".join([YOLO_POINTS[0], "0.4 0.35", *YOLO_POINTS[1:], "0.2 0.4"]), CORNERS),
        (" ".join([YOLO_BOX, *YOLO_POINTS]), CORNERS),
        (" ".join([YOLO_BOX, *(f"{point} 2" for point in YOLO_POINTS)]), CORNERS),
        (" ".join([YOLO_BOX, *(f"{point} 2" for point in YOLO_POINTS[:3]), "0 0 0"]), None),
    ],
)
def test_yolo(tmp_path, numbers, corners):
    files = {
        "data.yaml": "names: [car, plate]",
        "train/images/a.jpg": JPEG,
        "train/images/b.jpg": JPEG,
        "train/labels/a.txt": f"\ufeff0 0.5 0.5 1 1\r\n1 {numbers}\r\n",
    }
    labelled, empty = write_and_read(tmp_path, files)
    assert_plate(labelled, corners)
    assert empty.plates == []


@pytest.mark.parametrize(
    ("annotation", "corners"),
    [
        ({"segmentation": []}, None),
        ({"segmentation": [[40, 30, 120, 30, 120, 60, 40, 60]]}, None),
        ({"segmentation": [np.ravel(CORNERS).tolist()]}, CORNERS),
        ({"keypoints": [number for x, y in CORNERS for number in (x, y, 2)]}, CORNERS),
    ],
)
def test_coco(tmp_path, annotation, corners):
    files = {"annotations/instances_val.json": create_coco_json(**annotation), "val/a.jpg": JPEG}
    assert_plate(write_and_read(tmp_path, files)[0], corners)


def test_a_coco_split_with_only_cars_has_no_plates(tmp_path):
    assert (
        write_and_read(tmp_path, {"coco.json": create_coco_json(category_id=1), "a.jpg": JPEG})[
            0
        ].plates
        == []
    )


def test_ccpd_corners_start_at_the_bottom_right(tmp_path):
    name = "ccpd_base/02-10_16-40&30_120&60-120&60_40&50_40&30_120&40-0_0_14_6_30_25_29-55-22.jpg"
    assert_plate(write_and_read(tmp_path, {name: JPEG, "splits/train.txt": name})[0])
    (tmp_path / "ccpd_np").mkdir()
    (tmp_path / "ccpd_np/1.jpg").write_bytes(JPEG)
    assert read_datasets([tmp_path])[str(tmp_path / "ccpd_np")][0].plates == []


def create_jsonl_files(**line):
    return {"labels.jsonl": "\n" + json.dumps({"file": "a.jpg", "plates": [], **line})}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "No labels"),
        ({"labels.jsonl": "\n{"}, "labels.jsonl, line 2: Invalid JSON"),
        (create_jsonl_files(file="b.jpg"), "line 2: Cannot read .*b.jpg"),
        (create_jsonl_files(width=100, height=200), "line 2: .*is 200 x 100"),
        (create_jsonl_files(plates=[{"box": [50, 50, 20, 10]}]), "line 2: .*empty"),
        (create_jsonl_files(plates=[{"box": [0.1, 0.1, 0.5, 0.5]}]), "line 2: .*Give pixels"),
        (create_jsonl_files(plates=[{"box": [300, 0, 400, 20]}]), "line 2: .*outside"),
        (create_jsonl_files(plates=[{"quad": CORNERS[::-1]}]), "line 2: .*top-left, top-right"),
        (
            create_jsonl_files(plates=[{"quad": [CORNERS[n] for n in (1, 0, 2, 3)]}]),
            "line 2: .*top-left, top-right",
        ),
        ({"a.txt": "0 80 45 80 30"}, "a.txt, line 1: .*0 to 1"),
        ({"a.txt": "0 0,4 0,45 0,4 0,3"}, "a.txt, line 1: .*0,4"),
        ({"a.txt": f"0 {YOLO_BOX} 0.9"}, "a.txt, line 1: 5 numbers"),
        ({"a.txt": f"0 {YOLO_BOX}\n3 {YOLO_BOX}"}, "a.txt, line 2: class 3"),
        ({"a.txt": "", "classes.txt": "cat\ndog"}, "classes.txt: none of the classes"),
        ({"coco.json": create_coco_json(image_id=8)}, r"coco.json, annotations\[1\]: image_id 8"),
        ({"a.txt": "", "voc/b.jpg": JPEG}, "b.jpg: no image in this directory"),
        ({"a.txt": "", "coco.json": create_coco_json()}, "different label formats"),
        ({"coco.json": create_coco_json(bbox=[1])}, "coco.json: annotations.1.bbox"),
    ],
)
def test_invalid_label_error_names_file_and_line(tmp_path, files, message):
    with pytest.raises(LabelError, match=message):
        write_and_read(tmp_path, {"a.jpg": JPEG, **files})


@pytest.mark.parametrize("text", ["皖A1M876", "苏B12345", "٧١٥بصف", "06서5828"])
def test_text_in_any_script_is_read_as_written(tmp_path, text):
    """Encoding detection would fail on a few such characters in mostly ASCII text."""
    line = json.dumps({"file": "a.jpg", "text": text}, ensure_ascii=False)
    images = write_and_read(tmp_path, {"labels.jsonl": f"{line}\n" * 500, "a.jpg": JPEG})
    assert {(image.is_crop, image.plates[0].text) for image in images} == {(True, text)}
    with pytest.raises(LabelError, match="Save it as UTF-8"):
        write_and_read(tmp_path, {"labels.jsonl": LINE.replace("皖", "").encode("cp1252")})


@pytest.mark.parametrize(
    "files",
    [
        {"labels.jsonl": LINE, "cars/straße.jpg": JPEG},
        {"a.txt": f"0 {YOLO_BOX}", "a.jpg": JPEG},
        {"a.json": "coco", "a.jpg": JPEG},
    ],
)
def test_symlinked_directories_are_read_and_symlink_cycles_terminate(tmp_path, files):
    write_and_read(
        tmp_path / "elsewhere",
        files | ({"a.json": create_coco_json()} if "a.json" in files else {}),
    )
    (tmp_path / "data").mkdir()
    (tmp_path / "data/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/loop").symlink_to(tmp_path / "data")
    assert [len(image.plates) for image in write_and_read(tmp_path / "data", {})] == [1]


def test_cvat_rotation_attribute_rotates_box(tmp_path):
    attributes = {"rotation": np.degrees(np.arctan2(3, 4)), "occluded": False}
    [image] = write_and_read(
        tmp_path,
        {"a.json": create_coco_json(bbox=[75, 45, 50, 10], attributes=attributes), "a.jpg": JPEG},
    )
    assert image.plates[0].corners == pytest.approx(
        np.array([[83, 31], [123, 61], [117, 69], [77, 39]]), abs=0.01
    )
    assert image.plates[0].box == pytest.approx([77, 31, 123, 69])


@pytest.mark.parametrize(
    ("annotation", "corners"),
    [
        ({"segmentation": []}, None),
        (
            {
                "bbox": [20, 60, 40, 60],
                "segmentation": [np.multiply(CORNERS, (0.5, 2)).ravel().tolist()],
            },
            CORNERS,
        ),
    ],
)
def test_label_studio_size_before_exif_rotation_is_accepted(tmp_path, annotation, corners):
    (exif := Image.Exif())[274] = 6
    document = json.loads(create_coco_json(**annotation)) | {
        "info": {"contributor": "Label Studio"}
    }
    document["images"][0] |= {"width": 100, "height": 200}
    rotated = encode_with_pillow(Image.new("RGB", (100, 200)), "JPEG", exif=exif)
    assert_plate(
        write_and_read(tmp_path, {"result.json": json.dumps(document), "a.jpg": rotated})[0],
        corners,
    )


@pytest.mark.parametrize("plate", ["plate", "numberPlate", "number_plates", "licenceplate", "LP"])
def test_darknet_class_names_match_whole_words(tmp_path, plate):
    files = {"train/_darknet.labels": f"template\n{plate}\nplatform", "train/a.jpg": JPEG}
    labels = f"0 0.5 0.5 0.9 0.9\n1 {YOLO_BOX}\n2 0.5 0.5 0.2 0.2"
    assert_plate(write_and_read(tmp_path, files | {"train/a.txt": labels})[0], None)
