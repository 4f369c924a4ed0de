"""A mean over tasks, seeds and test episodes, with its interval."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import stats

from ..scoring.rows import Estimate


def mean_of(tasks: Sequence[np.ndarray]) -> Estimate:
    """Of each task's values (seeds, episodes), with equal weight. The 95% interval is NaN if a task has one seed.

    It covers other seeds and other episodes of these tasks. A bootstrap over two or three seeds would be far too
    narrow, so this is Student's interval, with Welch and Satterthwaite's degrees of freedom.
    """
    mean = float(np.mean([values.mean() for values in tasks]))
    samples = [values.mean(axis) for values in tasks for axis in (0, 1)]
    sizes = np.array([len(sample) for sample in samples])
    if sizes.min() < 2:
        return Estimate(mean, math.nan, math.nan)
    variances = np.array([sample.var(ddof=1) for sample in samples]) / sizes
    if not variances.any():
        return Estimate(mean, mean, mean)
    freedom = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
    reach = float(stats.t.ppf(0.975, freedom) * variances.sum() ** 0.5 / len(tasks))
    return Estimate(mean, mean - reach, mean + reach)


def lead_of(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> Estimate:
    """Paired by task, seed and episode."""
    return mean_of([one - other for one, other in zip(ours, theirs, strict=True)])
