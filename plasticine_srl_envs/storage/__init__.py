"""Datasets, checkpoints and run folders. Each carries a format version, and is written whole or not at all."""
