"""Compares two runs, and keeps the baselines that cycle tests compare with."""

from torch_opal._diff.comparison import Diff, diff, require_tolerance

__all__ = ["Diff", "diff", "require_tolerance"]
