"""Derives adjoints from equations, and turns programs of them into kernels. It knows no physics."""
