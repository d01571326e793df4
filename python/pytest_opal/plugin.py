"""The hooks and the fixture."""
