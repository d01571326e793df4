"""What a profile found, and the forms in which it is shown and stored: a module to each form."""

from torch_opal._report.record import OpRecord
from torch_opal._report.report import Report, require_savable, shows_trace

__all__ = ["OpRecord", "Report", "require_savable", "shows_trace"]
