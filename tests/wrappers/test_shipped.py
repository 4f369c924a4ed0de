"""The encoders that come with the package."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import advance, make, push, small_frames

from plasticine_srl_envs import wrappers
from plasticine_srl_envs.representation import Encoder, methods, shipped
from plasticine_srl_envs.study.recipes import Observation, Recipe


@pytest.mark.parametrize("task", ["Rope", "Chopsticks"])
@pytest.mark.parametrize("method", methods.METHODS.values(), ids=methods.METHODS)
def test_each_wrapper_works_without_a_checkpoint(task, method):
    env = getattr(wrappers, f"{method.__name__}Observation")(make(task, n_particles=8192, variant=3))
    assert env.checkpoint.stat().st_size < 2e6
    weights = load_file(env.checkpoint)
    assert weights["encoder.network.out.weight"].dtype == torch.float16
    assert not any(name.startswith("decoder") for name in weights)
    start, moved = env.reset()[0][:1024], env.encode(advance(env.task, push(env.task, 12)).points)[0].numpy()
    assert max(np.linalg.norm(start), np.linalg.norm(moved)) < 3
    assert np.linalg.norm(moved - start) > 0.1


def test_the_latent_follows_the_shape_and_not_the_number_of_particles():
    def latents(n):
        env = wrappers.DiffSRLObservation(make(n_particles=n))
        return env.encode(torch.cat([env.task.reset().points, advance(env.task, push(env.task, 25)).points]))

    few, many = latents(1024), latents(8192)
    assert (few - many).norm(dim=1).max() < 0.2 * (many[0] - many[1]).norm()


def test_the_spec_names_no_path_of_this_installation():
    env = wrappers.DiffSRLObservation(make(), checkpoint=None)
    assert "safetensors" not in env.spec.to_json()
    assert np.array_equal(gym.make(env.spec).reset()[0], env.reset()[0])


def test_a_task_without_weights_gets_the_commands_that_train_them(tmp_path):
    with pytest.raises(ValueError, match="plasticine collect Torus --out data && plasticine train data --method cfm"):
        wrappers.CFMObservation(make("Torus"))
    with pytest.raises(ValueError, match=r"plasticine collect '.*my rope\.yaml'"):  # Though it is named Rope.
        wrappers.CFMObservation(make("", task=small_frames(tmp_path)))
    with pytest.raises(ValueError, match="needs checkpoint="):
        wrappers.LearnedObservation(make())


def test_a_methods_name_stands_for_its_encoder_unless_a_folder_has_that_name(tmp_path, monkeypatch):
    def method():
        return Recipe("rope", observation=Observation(encoder="cfm")).make().encoder.description.method

    monkeypatch.chdir(tmp_path)
    assert method() == "cfm"
    Encoder.load(shipped.path("Rope", "e2c")).save("cfm/encoder.safetensors")
    assert method() == "e2c"
