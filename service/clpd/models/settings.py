"""The settings that select a model. Every command that runs inference has them."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from clpd.errors import OptionError, format_validation_errors

VARIABLE_PREFIX = "CLPD_"
# The API key that `clpd detect --url` sends.
CLIENT_KEY_VARIABLE = "CLPD_API_KEY"


class ModelSettings(BaseModel):
    """Each field is a command-line flag and an environment variable `CLPD_<NAME>`."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    model: str = Field("clpd-nano", description="A model directory, or a bundled model's name.")
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="auto prefers CUDA.")
    runtime: Literal["auto", "torch", "onnx"] = Field(
        "auto", description="auto is onnx on a CPU, and torch on CUDA."
    )

    @classmethod
    def load(cls, environment: Mapping[str, str], flags: Mapping[str, Any]) -> Self:
        """Build the settings from environment variables, overridden by `flags`.

        An empty variable counts as unset, because Docker Compose passes unset variables as empty.

        Raises:
            OptionError: A value is invalid.
        """
        values = {
            name: text
            for name in cls.model_fields
            if (text := environment.get(get_variable_name(name), "").strip())
        }
        try:
            return cls.model_validate(values | dict(flags))
        except ValidationError as error:
            details = [
                {**detail, "loc": [get_variable_name(str(name)) for name in detail["loc"][:1]]}
                for detail in error.errors()
            ]
            raise OptionError(f"Bad setting: {format_validation_errors(details)}") from None


def get_variable_name(setting_name: str) -> str:
    return VARIABLE_PREFIX + setting_name.upper()
