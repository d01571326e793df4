"""Sweeps: a grid of points, run in worker processes here or on a Dask cluster, into a folder."""

from torch_opal._sweep.running import sweep

__all__ = ["sweep"]
