"""Trained encoders, named TASK-METHOD.safetensors. docs/shipped-encoders.md describes them."""
