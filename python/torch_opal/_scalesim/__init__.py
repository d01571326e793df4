"""Readers for SCALE-Sim's files. docs/scalesim.md says what they accept."""
