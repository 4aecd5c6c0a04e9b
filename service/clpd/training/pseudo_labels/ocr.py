"""RapidOCR, which pseudo-labels lines and text, restricted to the models in its own package."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from clpd.errors import UnavailableError


def load_ocr(**settings: Any) -> Any:
    """Return a RapidOCR engine. `settings` are its parameters, such as `Global.use_det`."""
    if not find_spec("rapidocr"):
        raise UnavailableError(
            "Pseudo-labelling needs RapidOCR. In the checkout: pip install '.[train]'"
        )
    import clpd.models.onnx  # noqa: F401  (turns telemetry off before RapidOCR loads the runtime)

    rapidocr = import_module("rapidocr")
    # Given a path, RapidOCR never downloads.
    models = Path(str(rapidocr.__file__)).parent / "models"
    return rapidocr.RapidOCR(
        params={
            "Global.log_level": "critical",
            "Global.use_cls": False,
            "Det.model_path": str(models / "PP-OCRv6_det_small.onnx"),
            "Rec.model_path": str(models / "PP-OCRv6_rec_small.onnx"),
            "EngineConfig.onnxruntime.intra_op_num_threads": 1,
            "EngineConfig.onnxruntime.inter_op_num_threads": 1,
            **settings,
        }
    )
