"""The bytes of memory that each kind of job takes at its peak, with `n` particles, beyond an idle process's.

They are fitted to the peak resident size of jobs on the CPU. docs/reliability.md has the figures.
"""

#: Python with torch, Taichi and this package imported.
PROCESS = 400e6
#: What any job adds to that: kernels, the grid, and networks that do not grow with the cloud.
_JOB = 200e6
#: A decoder is started from at most this many points.
_FITTED_POINTS = 2**25


def collection(n: int, windows: int) -> float:
    """A group's full states, and a few particles of every frame to keep the splits apart."""
    return _JOB + 38e3 * n + 8e3 * windows


def training(n: int, windows: int, batch_size: int, decoded: int, bfloat16: bool, simulated_steps: int = 0) -> float:
    """The method decodes `decoded` clouds for each item of a batch, in `bfloat16` if the device has it."""
    item = 0.3e3 + (3.2e3 if bfloat16 else 7.3e3) * decoded + (1.4e3 + 0.1e3 * simulated_steps) * (simulated_steps > 0)
    # A decoder's last layer has a row for each particle, and its gradient and Adam's two moments are as large.
    return _JOB + n * (52e3 * (decoded > 0) + batch_size * item) + _regression(n, windows) * (decoded > 0)


def evaluation(n: int, windows: int, horizon: int, decoder_batch_size: int, bfloat16: bool) -> float:
    """`decoder_batch_size` is 0 unless a decoder is trained."""
    rollouts = _JOB + n * (32e3 + 0.4e3 * horizon) + _regression(n, windows)
    return max(rollouts, training(n, windows, decoder_batch_size, 1, bfloat16) if decoder_batch_size else 0)


def _regression(n: int, windows: int) -> float:
    """Three copies of the clouds that a decoder starts from, and four of their latents."""
    return 36 * min(n * windows, _FITTED_POINTS) + 16e3 * windows


def mbpo(n: int) -> float:
    return _JOB + 7e3 * n + 150e6


def td3(n: int, steps: int) -> float:
    """The replay buffer has two observations a step, each of two frames of up to 1,200 values. Saving copies it."""
    return _JOB + 1e3 * n + 40e3 * min(steps, 1_000_000) + 150e6
