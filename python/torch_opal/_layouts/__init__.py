"""Memory layouts: their notation, tensors that have them, and plans for whole models."""
