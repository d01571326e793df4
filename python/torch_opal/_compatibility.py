"""Refuses, on import, a PyTorch that the extension module was not built against.

Loading the extension under another PyTorch ends in an undefined symbol at best, so the package
imports this module before any other.
"""

import torch

_REBUILD = "pip install --no-build-isolation --no-cache-dir --force-reinstall --no-deps SOURCE"


def require_torch(built: str, running: str) -> None:
    # The CPU and CUDA builds of one release, "2.13.0+cpu" and "2.13.0+cu130", share an interface.
    release = built.partition("+")[0]
    if running.partition("+")[0] != release:
        raise ImportError(
            f"opal: this build is for PyTorch {built}, but PyTorch {running} is installed. "
            f"Either run `pip install torch=={release}`, or rebuild Opal: `scripts/build` in a "
            f"checkout, otherwise `{_REBUILD}`, where SOURCE is Opal's folder or git address."
        )


try:
    from torch_opal._build import TORCH_VERSION
except ModuleNotFoundError:
    raise ImportError(
        "opal: the extension module is not built. Run `scripts/build` or `pip install .` in the "
        "checkout."
    ) from None

require_torch(TORCH_VERSION, str(torch.__version__))
