import dataclasses

import pytest
import torch
from support import like
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.utils.data import DataLoader

from plasticine_srl_envs.representation import Encoder, MethodSettings, Training, methods, train
from plasticine_srl_envs.representation.building import build_method
from plasticine_srl_envs.representation.trainer import Trainer
from plasticine_srl_envs.storage import runs, tensors
from plasticine_srl_envs.storage.datasets import Dataset, Windows
from plasticine_srl_envs.support.isolation import seeded
from plasticine_srl_envs.tasks.task import Task


class SmallNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(3, 64), nn.ReLU(), nn.Dropout(0.01), nn.Linear(64, 32))

    def forward(self, points):
        return self.net(points).amax(1)


class Weighted(methods.Forward):
    @dataclasses.dataclass(frozen=True)
    class Settings(MethodSettings):
        weight: float = 1.0

    def loss(self, batch, progress):
        return self.settings.weight * super().loss(batch, progress)


def trained(dataset, kind, updates, network=None, **settings):
    settings = Training(epochs=1, preset="paper", **settings)
    trainer = Trainer(Dataset(dataset), build_method(Dataset(dataset), kind, settings, network), settings)
    trainer.epochs = -(-updates // trainer.steps_per_epoch)
    before = trainer.validate()
    for _ in range(updates):
        trainer.update()
    return trainer, before


@pytest.mark.parametrize(
    ("kind", "share"),
    [(methods.AutoEncoder, 0.5), (methods.E2C, 0.5), (methods.Forward, 0.04)],
)
@pytest.mark.slow
def test_the_validation_loss_falls(data, kind, share):
    trainer, before = trained(data(large=True), kind, 70, batch_size=8, learning_rate=3e-4)
    assert trainer.validate() < share * before


@pytest.mark.slow
def test_a_short_run_at_the_default_rate_does_not_undo_the_decoders_start(data):
    dataset, settings = Dataset(data(large=True)), Training(epochs=3, preset="paper")
    trainer = Trainer(dataset, build_method(dataset, methods.AutoEncoder, settings), settings)
    trainer.fit_decoder()
    start = trainer.validate()
    for _ in range(3 * trainer.steps_per_epoch):
        trainer.update()
    assert trainer.validate() < 1.05 * start


@pytest.mark.slow
def test_a_new_decoder_learns_where_the_particles_go(data, checkpoint):
    dataset, settings = Dataset(data(large=True)), Training(init=checkpoint("inverse", "Rope", network="pcn"))
    trainer = Trainer(dataset, build_method(dataset, methods.DiffSRL, settings), settings)
    method, batch = trainer.method, dataset.read(dataset.windows("train")[::5], 0, torch.zeros(()))

    def error():
        return (method.decode(method.encode(batch, 0)) - batch.points[:, 0]).norm(dim=-1).mean()

    assert method.decoder_is_new  # The checkpoint has none.
    before = error()
    trainer.fit_decoder()
    assert error() < 0.2 * before


@pytest.mark.slow
def test_inverse_predicts_actions_far_better_than_their_mean(data):
    trainer, before = trained(data(large=True), methods.Inverse, 120, batch_size=16)
    mean, actions = (torch.cat([b.actions for b in trainer.batches(split)]) for split in ("train", "validation"))
    assert trainer.validate() < 0.85 * min(before, (actions - mean.mean(0)).square().mean())


@pytest.mark.slow
def test_inverse_recovers_actions_that_only_the_motion_shows(data):
    """Most simulated actions touch nothing. These are all drawn afresh, and each shifts and stretches the cloud."""
    dataset = Dataset(data())
    starts = dataset.read(dataset.windows("train")[::2], 0, torch.zeros(())).points[:, 0]
    method = build_method(dataset, methods.Inverse, Training(preset="paper"), SmallNet).eval()
    generator, optimizer = torch.Generator().manual_seed(0), torch.optim.Adam(method.parameters(), 3e-3)

    def error():
        """As a share of that of guessing the mean, which is a third."""
        actions = 2 * torch.rand(len(starts), 1, 6, generator=generator) - 1
        moved = starts + 0.01 * actions[..., :3]
        moved = moved + 0.01 * actions[..., 3:] * (starts - starts.mean(1, True)) / starts.std(1, keepdim=True)
        batch = Windows(torch.stack([starts, moved], 1), torch.zeros(len(starts), 2, 21), actions, None)
        return 3 * method.loss(batch, 1)

    for _ in range(200):
        optimizer.zero_grad()
        error().backward()
        optimizer.step()
    assert sum(error().item() for _ in range(5)) / 5 < 0.02


@pytest.mark.slow
def test_cfm_picks_the_true_next_state_far_above_chance(data):
    trainer, before = trained(data(large=True), methods.CFM, 50, batch_size=16)
    assert trainer.validate() < 0.5 * before
    scores = trainer.method.scores(next(trainer.batches("validation")))
    assert (scores.argmax(1) == torch.arange(16)).float().mean() > 8 / 16


class RolloutOnly(methods.DiffSRL):
    def beta(self, progress):
        return 0.0


@pytest.mark.parametrize("kind", [methods.DiffSRL, RolloutOnly])
@pytest.mark.slow
def test_diffsrl_learns_and_so_does_the_simulators_gradient_alone(data, checkpoint, kind, tmp_path):
    # Without the decoder, whose regression would leave these few updates nothing to learn.
    Encoder.load(checkpoint("autoencoder", "Rope", network="pcn")).save(init := tmp_path / "encoder.safetensors")
    trainer, before = trained(data(large=True), kind, 40, init=init, horizon=2, batch_size=6, learning_rate=3e-4)
    assert trainer.validate() < 0.6 * before
    assert not torch.equal(trainer.method.encoder.network.lift.weight, Encoder.load(init).network.lift.weight)


def test_the_weights_gradient_through_the_simulator_agrees_with_finite_differences(data, checkpoint):
    dataset = Dataset(data("Chopsticks"))
    method = build_method(dataset, RolloutOnly, Training(init=checkpoint(network="pcn"), horizon=3)).double()
    method.context = dataclasses.replace(
        method.context, simulator=Task("Chopsticks", dtype="float64", device="cpu").simulator
    )
    batch = dataset.read(dataset.windows("train")[3:5], 3, method.encoder.mean)
    method.loss(batch, 1).backward()
    for weights in (method.encoder.network.lift.weight, method.encoder.network.out.weight, method.decoder.coarse.bias):
        direction, losses = weights.grad / weights.grad.norm() + like(weights) / like(weights).norm(), []
        expected = (weights.grad * direction).sum().item()
        step = 2e-8 / abs(expected)  # A greater change in loss crosses kinks, and a smaller one is lost in rounding.
        with torch.no_grad():
            for move in (step, -2 * step, step):
                weights += move * direction
                losses.append(method.loss(batch, 1).item())
        assert expected == pytest.approx((losses[0] - losses[1]) / (2 * step), rel=3e-8)


def test_a_window_that_gives_nan_is_dropped_and_counted(data, checkpoint):
    dataset = Dataset(data("Chopsticks"))
    method = build_method(dataset, methods.DiffSRL, Training(init=checkpoint(), horizon=2, device="cpu"))
    batch = dataset.read(dataset.windows("train")[:3], 2, method.encoder.mean)
    batch.start.strain[1] = -1
    loss = method.loss(batch, 1)
    loss.backward()
    assert (method.dropped, loss.isfinite()) == (1, True)
    assert all(parameter.grad.isfinite().all() for parameter in method.parameters())


def test_resumed_training_equals_unbroken_training_and_keeps_the_best_weights(data, tmp_path, monkeypatch):
    monkeypatch.setattr(runs.Progress, "shortest_interval", 0)
    arguments = {
        "method": "inverse",
        "settings": Training(epochs=4, batch_size=16, learning_rate=0.02),
        "network": SmallNet,
    }
    whole = train(data(), tmp_path / "whole", **arguments)
    update, steps = Trainer.update, []

    def interrupted(self):
        steps.append(self.step)
        if len(steps) == 6:
            raise KeyboardInterrupt
        return update(self)

    monkeypatch.setattr(Trainer, "update", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(data(), tmp_path / "broken", **arguments)
    resumed = train(data(), tmp_path / "broken", **arguments)
    assert steps == [0, 1, 2, 3, 4, 5, *range(5, 12)]
    assert resumed.read_bytes() == whole.read_bytes()
    assert runs.results(tmp_path / "broken") == runs.results(tmp_path / "whole")
    assert list((tmp_path / "whole" / "tensorboard").iterdir())


@pytest.mark.slow
def test_a_finished_run_is_extended_by_more_epochs_even_if_that_is_interrupted(data, tmp_path, monkeypatch):
    def run(name, epochs, **other):
        train(data(), tmp_path / name, "supervised", Training(epochs=epochs, batch_size=10, **other))
        return runs.results(tmp_path / name)

    def interrupted(self):
        if self.step == 17:
            raise KeyboardInterrupt
        return update(self)

    monkeypatch.setattr(runs.Progress, "shortest_interval", 0)
    short, long, update = run("whole", 3), run("whole", 9), Trainer.update
    assert (short["updates"], long["updates"], long["validation_losses"][:4]) == (15, 45, short["validation_losses"])
    assert min(long["validation_losses"]) < 0.9 * min(short["validation_losses"])
    assert runs.read_record(tmp_path / "whole")["settings"]["epochs"] == 9
    for other in ({"epochs": 3}, {"epochs": 12, "seed": 1}):
        with pytest.raises(FileExistsError, match="other settings"):
            run("whole", **other)
    run("broken", 3)
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "update", interrupted)
        with pytest.raises(KeyboardInterrupt):
            run("broken", 9)
    assert run("broken", 9) == long


def test_a_methods_terms_are_logged(data, tmp_path):
    train(data(), tmp_path, "e2c", Training(epochs=1))
    tags = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Tags()["scalars"]
    assert {"loss", "reconstruction", "to_prior", "to_next"} <= set(tags)


def test_every_method_sees_the_same_flawed_clouds(data):
    class Recording(SmallNet):
        def forward(self, points):
            seen.append(points)
            return super().forward(points)

    def first_view(kind, **settings):
        method = build_method(dataset, kind, Training(**settings), Recording)
        with seeded(0):
            method.encode(batch, 0)
        return method.encoder.denormalize(seen[-1])

    dataset, seen = Dataset(data()), []
    batch = dataset.read(dataset.windows("train"), 0, torch.zeros(()))
    view, *others = map(first_view, methods.METHODS.values())
    assert all(view.equal(other) for other in others)
    distances = torch.cdist(view, batch.points[:, 0]).amin(-1)
    assert view.shape[1] == 64
    assert (distances > 0.05).float().mean() == pytest.approx(0.05, abs=0.015)
    assert distances.median() == pytest.approx(0.004, abs=0.0015)
    assert torch.allclose(first_view(methods.CFM, preset="paper"), batch.points[:, 0], atol=1e-6)


def test_a_dataset_goes_into_a_data_loader(data):
    dataset = Dataset(data(), "validation", horizon=2)
    batches = list(DataLoader(dataset, batch_size=16))
    wanted = dataset.read(dataset.windows("validation", 2), 2, torch.zeros(()))
    for name in ("points", "tools", "actions", "losses", "keypoints"):
        assert torch.cat([batch[name] for batch in batches]).equal(getattr(wanted, name).float())


def test_the_checkpoint_has_the_weights_of_the_best_epoch(data, tmp_path, monkeypatch):
    losses, digests = iter([9, 3, 1, 2]), []

    def validate(self):
        digests.append(tensors.weights_digest(self.method.encoder.network))
        return next(losses)

    monkeypatch.setattr(Trainer, "validate", validate)
    path = train(data(), tmp_path / "run", "forward", Training(epochs=3, batch_size=25), SmallNet)
    assert len(set(digests)) == 4
    assert tensors.weights_digest(Encoder.load(path).network) == digests[2]


def test_a_methods_own_settings_reach_it_and_are_part_of_the_run(data, tmp_path):
    def built(kind, own=None, **flags):
        return build_method(Dataset(data()), kind, Training(**flags), SmallNet, own).settings

    own = methods.DiffSRL.Settings(horizon=2, matching=False)
    assert built(methods.DiffSRL, horizon=2, matching=False) == built(methods.DiffSRL, own) == own
    assert not hasattr(built(methods.CFM, horizon=2), "horizon")
    with pytest.raises(ValueError, match="horizon is set in Training and differs"):
        built(methods.DiffSRL, own, horizon=3)
    with pytest.raises(ValueError, match=r"CFM takes method_settings=CFM\.Settings"):
        built(methods.CFM, own)

    def run(**own):
        settings = Training(epochs=1, batch_size=50)
        return train(
            data("Chopsticks"), tmp_path, Weighted, settings, SmallNet, method_settings=Weighted.Settings(**own)
        )

    run(weight=0)
    assert runs.results(tmp_path)["validation_losses"] == [0, 0]
    for other in ({}, {"weight": 2}):
        with pytest.raises(FileExistsError, match="other settings"):
            run(**other)


def test_mismatches_are_named(data, checkpoint, tmp_path):
    for method, settings, message in [
        ("diffsrl", Training(init=checkpoint()), "trained on Chopsticks, not on Rope.*any_task"),
        ("diffsrl", Training(horizon=51), "no train window of 51 steps"),
        ("vae", Training(), "Unknown method 'vae'"),
        ("cfm", Training(epochs=0), "epochs must be at least 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            train(data("Rope"), tmp_path / "run", method, settings)
    assert not (tmp_path / "run").exists()
