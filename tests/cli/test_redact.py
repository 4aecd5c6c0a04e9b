import io
import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence
from PIL.ExifTags import GPS, IFD, Base

from clpd.cli.main import main
from clpd.synthetic.scenes import Car, draw_street
from tests.support import encode_with_pillow, to_pillow_image

XMP = b"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description
 xmlns:GPano="http://ns.google.com/photos/1.0/panorama/" GPano:ProjectionType="equirectangular"
 xmlns:GImage="http://ns.google.com/photos/1.0/image/" GImage:Data="SECRET"
 xmlns:tiff="http://ns.adobe.com/tiff/1.0/" tiff:Orientation="6"
 xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmlns:vendor="urn:vendor">
<xmp:Thumbnails>SECRET</xmp:Thumbnails><vendor:Blob>%s</vendor:Blob>
</rdf:Description></rdf:RDF></x:xmpmeta>""" % (b"SECRET" * 50)


@pytest.fixture(scope="module")
def image():
    return to_pillow_image(draw_street(1, (240, 160), [Car((120, 90), 70)]).pixels)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("in/day <b>").mkdir(parents=True)

    def run_command(command):
        status = main(command.split())
        return status, [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    return run_command


@pytest.fixture
def originals(run, image):
    jpeg = encode_with_pillow(image, "JPEG", quality=95)
    files = {
        "day <b>/car.JPG": jpeg,
        "car.png": encode_with_pillow(image, "PNG"),
        "car.bmp": encode_with_pillow(image.crop((0, 0, 200, 160)), "BMP"),
        "cut.jpg": jpeg[:2000],
    }
    for name, content in files.items():
        Path("in", name).write_bytes(content)
    yield
    assert {name: Path("in", name).read_bytes() for name in files} == files


def test_directory_structure_is_kept_and_plates_are_removed(run, originals, detector):
    status, (bmp, png, cut, jpg) = run("redact in --out in/out")
    outputs = [row["output"] for row in (bmp, png, jpg)]
    assert outputs == ["in/out/car-2.png", "in/out/car.png", "in/out/day <b>/car.JPG"]
    assert status == 1
    assert "truncated" in cut["error"]["detail"]
    assert not Path("in/out/cut.jpg").exists()
    assert all(row["painted"] for row in (bmp, png, jpg))
    assert detector.detect(outputs) == [[]] * 3


def test_repeated_run_resumes_and_never_overwrites(run, originals):
    _, before = run("redact in --out out")
    Path("out/car-2.png").unlink()
    _, after = run("redact in --out out")
    assert [row.pop("resumed", False) for row in after] == [False, True, False, True]
    assert after == before
    content = Path("out/car.png").read_bytes()
    _, (_, changed, *_) = run("redact in --out out --style soft")
    assert "other options" in changed["error"]["detail"]
    assert Path("out/car.png").read_bytes() == content


def test_output_written_before_a_kill_is_accepted(run, originals):
    _, before = run("redact in --out out")
    Path("out/.clpd-redacted").write_text('\n{"output": "car.p')
    assert run("redact in --out out")[1] == before
    assert sum("resumed" in row for row in run("redact in --out out")[1]) == 3


def test_result_file_has_each_file_once_after_an_output_is_deleted(run, originals):
    assert run("redact in --out out --output rows.jsonl") == (1, [])
    Path("out/car.png").unlink()
    run("redact in --out out --output rows.jsonl")
    paths = [json.loads(line)["path"] for line in Path("rows.jsonl").read_text().splitlines()]
    assert len(paths) == len(set(paths)) == 4
    assert Path("out/car.png").exists()


@pytest.mark.parametrize(
    ("flags", "key"),
    [
        ("", "c2abeba7fd2b24be9c53307f557aefbde64297b0b9e33509c30e2655ab736529"),
        (
            "--min-confidence 1 --region 0,0,90,90 --ignore 1,2,30,40 --rotate 90",
            "64eb0dd2e245d9e2c2fcea2497e18995b77686c98ebc6e706a2f3ff0e81e4646",
        ),
    ],
)
def test_journal_of_release_0_3_0_resumes(run, flags, key):
    Path("in/day <b>/car.jpg").write_bytes(b"original")
    os.utime("in/day <b>/car.jpg", ns=(10**18, 10**18))
    Path("out/day <b>").mkdir(parents=True)
    Path("out/day <b>/car.jpg").write_bytes(b"copy")
    entry = {"output": "day <b>/car.jpg", "size": 4, "painted": [], "key": key}
    Path("out/.clpd-redacted").write_text("\n" + json.dumps(entry))
    status, [row] = run(f"redact in --out out {flags}")
    assert (status, row["resumed"], row["output"]) == (0, True, "out/day <b>/car.jpg")


def test_directory_of_the_originals_is_refused(run, originals):
    assert run("redact in --out in/../in") == run("redact in in --out .") == (2, [])


def test_review_is_paged_ordered_and_repeatable(run, originals, monkeypatch):
    monkeypatch.setattr("clpd.jobs.review.FILES_PER_PAGE", 2)
    Image.new("RGB", (1300, 20)).save("in/empty.png")
    for _ in range(2):
        assert run("redact in --out out --review review.html")[0] == 1
        first = Path("review.html").read_text()
        others = "".join(page.read_text() for page in Path("review-files").glob("page-*.html"))
        assert first.index("cut.jpg") < first.index("empty.png")
        assert "./review-files/page-2.html" in first
        assert (first.count("<img"), others.count("<img")) == (1, 3)
        assert "<b>" not in others
    assert max(Image.open(path).width for path in Path("review-files").glob("*.jpg")) == 640
    assert run("redact in --out out --review in/car.png")[0] == 2


def test_files_are_recognized_by_content(run, image):
    image.save("in/a.jpe", "JPEG")
    image.save("in/b", "JPEG")
    image.save("in/c.jpg", "PNG")
    status, rows = run("redact in --out out")
    assert status == 0
    assert [row["output"] for row in rows] == ["out/a.jpe", "out/b.jpg", "out/c.jpg.png"]


@pytest.mark.parametrize(
    ("name", "expected", "flags"),
    [
        ("a.tif", "a.tif", ""),
        ("a.tif", "a.tif", "--keep-metadata"),
        ("a.heic", "a.heic.tif", ""),
        ("a.gif", "a.png", ""),
        ("a.webp", "a.png", ""),
    ],
)
def test_every_page_is_redacted(run, image, detector, name, expected, flags):
    others = [Image.new("RGB", image.size), image.rotate(3)]
    image.save(f"in/{name}", save_all=True, append_images=others, duration=70)
    assert run("detect in")[1][0]["page_count"] == 3
    status, [row] = run(f"redact in --out out {flags}")
    assert (status, row["output"]) == (0, f"out/{expected}")
    assert {region["page"] for region in row["painted"]} == {1, 3}
    pages = [page.convert("RGB") for page in ImageSequence.Iterator(Image.open(row["output"]))]
    assert detector.detect(pages) == [[]] * 3
    assert [np.ptp(page) > 50 for page in pages] == [True, False, True]
    assert Image.open(row["output"]).info.get("duration") == (70 if "png" in expected else None)


def test_pages_past_the_pixel_limit_are_refused(run, image, monkeypatch):
    monkeypatch.setattr("clpd.redaction.images.DEFAULT_MAX_PIXELS", 50_000)
    image.save("in/a.tif", save_all=True, append_images=[image])
    status, [row] = run("redact in --out out")
    assert status == 1
    assert "2 pages" in row["error"]["detail"]


@pytest.mark.parametrize("name", ["a.jpg", "a.webp"])
def test_metadata_is_kept_only_on_request_and_without_previews(run, image, name):
    exif = Image.Exif()
    exif.update({Base.Orientation: 6, Base.Make: "Maker"})
    exif[IFD.Exif] = {
        Base.DateTimeOriginal: "2026:05:04 03:02:01",
        Base.OffsetTimeOriginal: "+02:00",
        Base.MakerNote: b"SECRET",
    }
    exif[IFD.GPSInfo] = {
        GPS.GPSLatitudeRef: "S",
        GPS.GPSLatitude: (33.0, 30.0, 36.0),
        GPS.GPSLongitudeRef: "E",
        GPS.GPSLongitude: (18.0, 15.0, 0.0),
        GPS.GPSAltitudeRef: b"\1",
        GPS.GPSAltitude: 4.5,
    }
    image.save(f"in/{name}", exif=exif.tobytes() + b"SECRET thumbnail", xmp=XMP)
    if name == "a.jpg":
        with Path("in/a.jpg").open("ab") as file:
            file.write(b"SECRET motion photo")
    expected = {
        "captured_at": "2026-05-04T03:02:01+02:00",
        "latitude": -33.51,
        "longitude": 18.25,
        "altitude": -4.5,
    }
    content = Path(run("redact in --out kept --keep-metadata")[1][0]["output"]).read_bytes()
    run("redact in --out stripped")
    rows = run("detect in kept stripped --metadata")[1]
    assert [row["metadata"] for row in rows] == [expected, expected, dict.fromkeys(expected)]
    assert b'GPano:ProjectionType="equirectangular"' in content
    assert b"SECRET" not in content
    assert b"Orientation" not in content
    copy = Image.open(io.BytesIO(content))
    assert (copy.size, copy.getexif().get(Base.Orientation)) == ((160, 240), None)
    assert copy.getexif()[Base.Make] == "Maker"
