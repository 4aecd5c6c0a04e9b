"""Static tests of the public API's types, which mypy checks and nothing runs.

In strict mode, mypy reports an ignore comment on a line that does not have that error.
"""

from pathlib import Path
from typing import assert_type

import clpd
from clpd import AsyncClient, Client, Detector, DetectResponse, Outcome, Pixels, Plate, PlateEvent


async def use_api(
    detector: Detector, client: Client, async_client: AsyncClient, path: Path
) -> None:
    plates = detector.detect(path, read=True, region=(0, 0, 99, 99), formats=["AAA999"])
    assert_type(plates, list[Plate])
    assert_type(detector.detect(["a.jpg"], crop="png"), list[list[Plate]])
    assert_type(detector.redact(path, min_plate_width=20), Pixels)
    assert_type(next(detector.watch("a.mp4", rotate=90)), PlateEvent)
    assert_type(client.detect("a.jpg"), DetectResponse)
    assert_type(await async_client.detect(b""), DetectResponse)
    assert_type(await async_client.detect([path]), list[DetectResponse])
    assert_type(await anext(async_client.detect_each([path])), Outcome[DetectResponse])
    assert_type(clpd.draw_plates(path, client.detect(path).plates), Pixels)
    assert_type(clpd.to_rows(plates)[0].text, str | None)

    detector.detect(path, raed=True)  # type: ignore[call-overload]
    detector.detect(path, crop="gif")  # type: ignore[call-overload]
    detector.detect_each([path], raed=True)  # type: ignore[call-arg]
    detector.redact(path, read=True)  # type: ignore[call-arg]
    detector.watch("a.mp4", rotate=45)  # type: ignore[arg-type]
    client.detect(path, raed=True)  # type: ignore[call-overload]
    client.redact(path, read=True)  # type: ignore[call-arg]
    await async_client.detect(path, raed=True)  # type: ignore[call-overload]
    clpd.Detecter()  # type: ignore[attr-defined]
