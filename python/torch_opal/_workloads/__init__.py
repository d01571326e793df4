"""Workloads: models with their inputs, loaded by name and run to a report."""

from torch_opal._workloads.loading import FORMS, load
from torch_opal._workloads.options import Options
from torch_opal._workloads.running import Observer, run
from torch_opal._workloads.workload import Workload

__all__ = ["FORMS", "Observer", "Options", "Workload", "load", "run"]
