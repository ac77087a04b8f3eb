"""Checkpoints and SavedModels."""
