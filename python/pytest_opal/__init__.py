"""The pytest plugin for cycle regression tests."""
