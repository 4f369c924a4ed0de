"""Gymnasium envs: thin shells on `tasks.Task`. This file stays empty so that registering them imports nothing."""
