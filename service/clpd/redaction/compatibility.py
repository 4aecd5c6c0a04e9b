"""Which earlier models' stored results a model accepts."""

from clpd.models.manifest import DEFAULT_MODEL, Manifest

# That of the first release that stored a journal.
_FIRST_BUNDLED_VERSION = 12


def list_accepted_labels(manifest: Manifest) -> list[str]:
    """Return the model's label, and for the bundled model those of its earlier versions.

    So an upgrade invalidates no journal, result file or edited tracks file.
    """
    is_bundled = manifest.name == DEFAULT_MODEL and manifest.version.isdecimal()
    versions = range(_FIRST_BUNDLED_VERSION, int(manifest.version)) if is_bundled else ()
    return [manifest.label, *(f"{manifest.name} {version}" for version in versions)]
