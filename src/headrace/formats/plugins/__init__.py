"""Filesystems that a C library provides through TensorFlow's `TF_InitPlugin` interface."""
