"""Wrappers that show different things have different fingerprints, and those that show the same have one."""

import dataclasses
import functools
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support import make
from torch import nn

from plasticine_srl_envs.agents import MBPO
from plasticine_srl_envs.representation import Encoder, shipped
from plasticine_srl_envs.wrappers import (
    CameraObservation,
    CFMObservation,
    DownsampleObservation,
    LatentObservation,
    LearnedObservation,
)


class Reduced(LatentObservation):
    def __init__(self, env, how="mean", extra=None):
        super().__init__(env)
        self.how = how

    def encode(self, points):
        return getattr(points, self.how)(1)


@dataclasses.dataclass
class Options:
    axis: int


def times(factor):
    return lambda x: factor * x


def values():
    long, ring = np.zeros(5000), []
    ring.append(ring)
    return [
        *(None, True, 2, 2.5, "a", "b", Path("c"), [0, 1], [1, 0], {"a": 1}, {"a": 2}, {"a", "b"}, range(3)),
        *(long, long + (np.arange(5000) == 2500), torch.ones(2), torch.zeros(2), torch.float16, torch.float64),
        *(torch.sin, torch.cos, np.sin, np.cos, nn.ReLU, nn.Tanh, nn.ReLU(), nn.LeakyReLU(0.1), nn.LeakyReLU(0.2)),
        *(lambda x: x + 1, lambda x: x - 1, times(2), times(3), functools.partial(max, 1), functools.partial(max, 2)),
        *(ring, re.compile("a"), re.compile("b")),
        *(Options(0), Options(1), np.random.default_rng(0), np.random.default_rng(1)),
    ]


def test_an_argument_of_any_type_counts_by_its_value():
    env, both = make(), (values(), values())
    first, second = ([Reduced(env, extra=value).fingerprint() for value in each] for each in both)
    assert first == second
    assert len(set(first)) == len(first)
    assert Reduced(env).fingerprint() == Reduced(env, "mean").fingerprint() == "Reduced(extra=None, how='mean')"


def test_a_policy_refuses_another_string_argument(tmp_path):
    MBPO(Reduced(make(), "amax")).save(path := tmp_path / "policy.safetensors")
    assert MBPO.load(path, Reduced(make(), how="amax")).returns == []
    with pytest.raises(ValueError, match=r"how='amax'.*how='amin'"):
        MBPO.load(path, Reduced(make(), "amin"))


def test_subclasses_arrays_and_every_camera_setting_count():
    class Scaled(DownsampleObservation):
        def __init__(self, env, unit="m"):
            super().__init__(env)

    class Projected(Reduced):
        def __init__(self, env):
            super().__init__(env)
            self.projection = torch.randn(3, 3)

    env, cameras = make(), [{}, {"cameras": 2}, {"n_points": 9}, {"noise": 0.1}, {"outliers": 0.1}, {"redraw": True}]
    each = [DownsampleObservation(env), DownsampleObservation(env, seed=1), Scaled(env), Scaled(env, "mm")]
    each += [Projected(env), Projected(env), *(CameraObservation(env, **arguments) for arguments in cameras)]
    assert len({wrapper.fingerprint() for wrapper in each}) == len(each)
    assert DownsampleObservation(env, 128).fingerprint() == each[0].fingerprint()


def test_an_encoder_counts_by_what_it_is_and_not_by_where_it_lies(tmp_path):
    env, path = make(), shutil.copy(shipped.path("Rope", "cfm"), tmp_path / "copy.safetensors")
    expected = CFMObservation(env).fingerprint()
    assert LearnedObservation(make(dtype="float64"), path, any_task=True).fingerprint() == expected
    assert CFMObservation(env, n_points=9).fingerprint() != expected
    encoder = Encoder.load(path)
    encoder.description = encoder.description.model_copy(update={"scale": 1.0})
    encoder.save(path)
    assert LearnedObservation(env, path).fingerprint() != expected
