"""Putting one encoder through the score's episodes. They, the sensor and the student are the same for all."""

import time

import numpy as np
import torch

from ...support.isolation import own_settings, seeded
from ...support.reporting import Reporter
from ...tasks.names import TEST_EPISODES
from ...tasks.task import Task
from ..recipes import Recipe
from ..teachers import Teacher
from .control import Control
from .readouts import Readouts
from .rows import Estimate, Row
from .subject import Subject, Wrap

SEEDS = 3
#: Each seed's student learns from this many batches of so many episodes, played with this much noise.
BATCHES, BATCH, _NOISE = 3, 100, 0.3
#: The read-outs use this many of each seed's batches.
_READ_BATCHES = 2
#: Sets the score's episodes apart from those of any dataset.
_STREAM = 0x5C0FE
_TIMINGS = 9


@own_settings(grad=False)
def measure(name: str, wrap: Wrap, task_name: str) -> Row:
    env = Recipe(task_name).make()
    teacher = Teacher(env)
    task, infos = teacher.task, []
    control, readouts = Control(wrap, env, teacher), Readouts(wrap, env, task)
    readouts.subject.check_rows(task)
    start = task.reset(episode=range(TEST_EPISODES))
    with Reporter("Scoring", SEEDS * (BATCHES + 1)) as reporter:
        for seed in range(SEEDS):
            # A stream each, so that an encoder that draws changes nothing else.
            playing, seeing, reading = (np.random.default_rng([_STREAM, seed, stream + 1]) for stream in range(3))
            lessons = []
            for batch in range(BATCHES):
                with seeded(seed * BATCHES + batch):
                    lessons += control.lesson(rollout := teacher.play(BATCH, _NOISE, playing), seeing)
                    if batch < _READ_BATCHES:
                        readouts.add(rollout, reading)
                reporter.advance()
            with seeded(seed):
                infos.append(control.test(lessons, start, seeing))
            reporter.advance()
    progress, success = (np.stack([info[key] for info in infos]) for key in ("progress", "is_success"))
    errors = {key: Estimate.of(values) for key, values in readouts.errors().items()}
    width, milliseconds = cost(readouts.subject, task)
    is_unsaid = readouts.subject.is_privileged and name != "privileged"
    return Row(name + " (privileged)" * is_unsaid, width, progress, success, errors, milliseconds)


@own_settings(grad=False)
def cost(subject: Subject, task: Task) -> tuple[int, Estimate]:
    """The latent's width, and the milliseconds for one whole cloud at a time."""
    observation = task.observe(state := task.reset(episode=0))

    def seconds() -> float:
        start = time.perf_counter()
        subject(observation, state)
        return time.perf_counter() - start

    with seeded(0):
        width = subject(observation, state).now.shape[1]
        times = torch.tensor([[seconds() for _ in range(5)] for _ in range(_TIMINGS)]).median(1).values
    return width, Estimate.of(1e3 * times.numpy())
