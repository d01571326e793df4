"""Opal against the figures in reference/. Each reference is a module with a `compare()`."""
