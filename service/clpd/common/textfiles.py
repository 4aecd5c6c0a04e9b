"""Reading of user-edited text files."""

import json

from clpd.common.locations import Location
from clpd.errors import ClpdError


def read_text(path: Location, error_type: type[ClpdError]) -> str:
    """Decode a UTF-8, UTF-16 or UTF-32 file, or raise `error_type`.

    Other encodings are rejected, because a wrong guess would silently change a plate's text.
    """
    try:
        content = path.read_bytes()
        return content.decode(json.detect_encoding(content))
    except OSError as error:
        raise error_type(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError:
        raise error_type(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
