"""Passes errors on with more context, in the form that all of Opal's messages have."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType


@contextmanager
def blaming(source: object) -> Iterator[None]:
    """Puts a file's name in front of a `ValueError` that its contents cause."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"opal: {source}: {str(error).removeprefix('opal: ')}") from None
    except RecursionError:
        raise ValueError(f"opal: {source}: the contents are nested too deeply") from None


def import_extra(module: str, *, extra: str) -> ModuleType:
    """Imports an optional dependency, or names the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        raise ModuleNotFoundError(
            f"opal: this needs {module}, which comes with the extra torch-opal[{extra}]. "
            f"Run `pip install {module}`.",
            name=module,
        ) from None
