"""Migrations from each released manifest format to the next. Their constants never change."""

import difflib
from typing import Any

Content = dict[str, Any]
_FORMAT_1_KEYS = (
    *("format_version", "name", "version", "backbone", "input", "networks", "thresholds"),
    *("calibration", "data", "training", "figures"),
)


def _migrate_format_1(old: Content) -> Content:
    """Format 1 had its search and patch sizes in the code, and allowed unknown keys."""
    is_note = {key: not difflib.get_close_matches(key, _FORMAT_1_KEYS, 1, 0.75) for key in old}
    new = {key: value for key, value in old.items() if not is_note[key]}
    new["notes"] = {key: value for key, value in old.items() if is_note[key]}
    new["format_version"] = 2
    new["search"] = {
        "scale": 0.3,
        "least_side": 352,
        "plate_width": 16,
        "longest_plate": 120,
        "level_ratio": 4,
        "tile": 768,
        "tallest_crop": 0,
        "sampling_step": 3.4,
    }
    refiner_wh = _get_section(new, "input").pop("patch_wh", [112, 64])
    patches = {
        "refiner": {"size_wh": refiner_wh, "plate_wh": [72, 36], "perspective": False},
        "lines": {"size_wh": [128, 64], "plate_wh": [120, 58]},
    }
    networks = _get_section(new, "networks")
    for name in patches.keys() & networks:
        _get_section(networks, name)["patch"] = patches[name]
    _get_section(new, "thresholds").setdefault("candidate", 0.4)
    return new


def _migrate_format_2(old: Content) -> Content:
    """Format 2 had most thresholds in the code, and one calibration for all candidates."""
    new = old | {"format_version": 3}
    _get_section(new, "search").update(min_coarse_plate=18, cross_level_iou=0.5)
    calibration = _get_section(new, "calibration")
    # Without a finder score, its logit was taken as 0, which removes that term.
    new["seed_calibration"] = {key: value for key, value in calibration.items() if key != "finder"}
    new["refinement"] = {"max_passes": 4, "min_confidence": 0.03, "tolerance": 0.15}
    new["scoring"] = {"use_reader": bool(calibration.get("legible") or calibration.get("no_plate"))}
    candidate = _get_section(new, "thresholds").get("candidate", 0.3)
    new["redaction"] = {"candidate": min(candidate, 0.2) if isinstance(candidate, float) else 0.2}
    return new


def _migrate_format_3(old: Content) -> Content:
    """Format 3 had no cascade and no screener, and always gave a likely plate a second pass."""
    new = old | {"format_version": 4}
    _get_section(new, "refinement")["first_tolerance"] = 0
    for network in _get_section(new, "networks").values():
        if isinstance(network, dict) and network.get("threshold") is None:  # null meant the default
            network.pop("threshold", None)
    return new


def _get_section(content: Content, key: str) -> Content:
    """A section of the wrong type is left unchanged, so that validation reports it."""
    section = content.setdefault(key, {})
    return section if isinstance(section, dict) else {}


MIGRATIONS = [_migrate_format_1, _migrate_format_2, _migrate_format_3]
