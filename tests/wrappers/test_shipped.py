"""The encoders that come with the package."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from support import ROOT, advance, make, push, small_frames

from plasticine_srl_envs import wrappers
from plasticine_srl_envs.representation import Encoder, methods, shipped
from plasticine_srl_envs.sensors import flaws
from plasticine_srl_envs.study.recipes import Observation, Recipe
from plasticine_srl_envs.tasks.names import RANDOM_TASKS
from plasticine_srl_envs.tasks.task import Task

SIX = [kind for name, kind in methods.METHODS.items() if name not in ("slices", "supervised")]


@pytest.mark.parametrize("task", ["Rope", "Chopsticks", *RANDOM_TASKS])
def test_each_wrapper_works_without_a_checkpoint(task):
    bare = make(task, n_particles=512)
    for method in [*SIX, methods.Slices]:
        env = getattr(wrappers, f"{method.__name__}Observation")(bare)
        assert (env.encoder.description.network, env.latent_size) == ("pointnet", 32)
        assert np.linalg.norm(env.reset(seed=0)[0][:32]) < 3


@pytest.mark.parametrize("task", ["Rope", "Chopsticks"])
def test_the_first_releases_encoders_are_still_there(task):
    bare = make(task, n_particles=2048, variant=3)
    moved = advance(bare.unwrapped.task, push(bare.unwrapped.task, 12)).points
    for method in SIX:
        env = getattr(wrappers, f"{method.__name__}Observation")(bare, network="pcn")
        start, later = env.reset()[0][:1024], env.encode(moved)[0].numpy()
        assert max(np.linalg.norm(start), np.linalg.norm(later)) < 3
        assert np.linalg.norm(later - start) > 0.1


def test_all_that_ships_fits_in_a_small_wheel():
    assert sum(path.stat().st_size for path in (ROOT / "assets").rglob("*.*")) < 29e6


@pytest.mark.parametrize("network", ["pointnet", "pcn"])
def test_the_latent_follows_the_shape_and_not_the_number_of_particles(network):
    def latents(n):
        env = wrappers.DiffSRLObservation(make(n_particles=n), network=network)
        return env.encode(torch.cat([env.task.reset().points, advance(env.task, push(env.task, 25)).points]))

    few, many = latents(1024), latents(8192)
    assert (few - many).norm(dim=1).max() < 0.2 * (many[0] - many[1]).norm()


@pytest.mark.parametrize("task", RANDOM_TASKS)
def test_noise_and_outliers_move_the_latent_far_less_than_another_start_does(task):
    encoder, starts = Encoder.load("diffsrl", task=task), Task(task).reset(episode=range(40)).points
    clean, flawed = encoder(starts), encoder(flaws.disturbed(starts, 0.003, 0.01, np.random.default_rng(0)))
    assert (flawed - clean).norm(dim=1).mean() < 0.2 * torch.pdist(clean).mean()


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
