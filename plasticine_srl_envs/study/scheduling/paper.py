"""The experiments of the DiffSRL paper on a fixed task, as jobs."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ...representation import Training, methods, train
from .. import policies
from ..collection import WINDOW_STEPS, Collection, collect
from ..evaluation import Evaluation, evaluate
from ..recipes import Observation, Recipe, Simulation
from . import entries
from .costs import PaperCosts
from .entries import Entry
from .graph import Cost, Job
from .plan import AGENTS, Plan, seeds
from .sizes import Sizes

#: The percentages of the particles that the encoder sees in the paper's Fig. 7.
SHARES = (100, 73, 49, 24)
#: The rollout on which Fig. 9 compares training horizons.
LONG_HORIZON = 10


class PaperPlan(Plan):
    """With `ablations`, those are run on this task too."""

    def __init__(self, folder: Path, recipe: Recipe, sizes: Sizes, chosen: Sequence[Entry], ablations: bool) -> None:
        super().__init__(folder, recipe, sizes, chosen)
        self._costs = PaperCosts(recipe.task, recipe.env.device, sizes)
        self._data = self._collection()
        #: Table II, by the entry's name.
        self.metrics = {e.name: seeds(sizes.encoder_seeds, self._evaluation, e) for e in chosen if e.metrics}
        self.training = {e.name: seeds(sizes.encoder_seeds, self._training, e) for e in chosen if e.method}
        # Figs. 5 and 6.
        self.curves = {
            agent: {e.name: seeds(sizes.policy_seeds, self._policy, agent, e) for e in chosen if e.policies}
            for agent in AGENTS
        }
        count = sizes.ablation_seeds if ablations and entries.DIFFSRL in chosen else 0
        regulators = (entries.DIFFSRL, entries.NO_NON_PENETRATION)
        self.has_ablations = count > 0
        #: Fig. 7, by percentage.
        self.shares = {share: seeds(count, self._policy, "mbpo", entries.DIFFSRL, share=share) for share in SHARES}
        #: Fig. 8: policies by agent and title, and each regulator's training and metrics by title.
        self.regulated = {a: {e.title: seeds(count, self._policy, a, e) for e in regulators} for a in AGENTS}
        self.regulators = {
            e.title: (seeds(count, self._training, e), seeds(count, self._evaluation, e))
            for e in (*regulators, entries.NO_MATCHING)
        }
        #: Fig. 9, by training horizon.
        self.horizons = {
            horizon: seeds(count, self._evaluation, _trained_at(horizon), horizon=LONG_HORIZON)
            for horizon in sorted(sizes.horizons)
        }

    def _collection(self) -> Job:
        sizes = self.sizes
        settings = Collection(windows=sizes.windows, iterations=sizes.iterations)
        simulation = Simulation(n_particles=sizes.n_particles, device=self.recipe.env.device)
        function = partial(collect, self.recipe.task, settings=settings, simulation=simulation)
        return self._add("Data", "data", function, self._costs.collection(len(self.task.file.scenes)))

    def _training(self, entry: Entry, seed: int) -> Job:
        assert entry.method
        sizes, simulates = self.sizes, issubclass(methods.find(entry.method), methods.DiffSRL)
        start = [self._training(entries.AUTOENCODER, seed)] if entry.continues else []
        epochs, pretrains = sizes.diffsrl_epochs if start or simulates else sizes.epochs, simulates and not start
        settings = Training(
            epochs=epochs,
            preset="paper",
            init=start[0].folder if start else None,
            pretraining_epochs=sizes.epochs if pretrains else None,
            seed=seed,
            device=self.recipe.env.device,
            **entry.settings,
        )
        cost = self._costs.training(methods.find(entry.method), epochs, settings.batch_size, settings.horizon)
        if pretrains:
            own, first = cost, self._costs.training(methods.AutoEncoder, sizes.epochs)
            cost = Cost(
                lambda: first.seconds() + own.seconds(),
                first.disk + own.disk,
                lambda n: max(first.memory(n), own.memory(n)),
            )
        function = partial(train, self._data.folder, method=entry.method, settings=settings, network=entry.network)
        return self._add("Training", f"train-{entry.name}-{seed}", function, cost, self._data, *start, of=entry)

    def _observation(self, entry: Entry, seed: int) -> tuple[Observation, list[Job]]:
        if not entry.method:
            return Observation(encoder=entry.frozen, network=entry.network), []
        training = self._training(entry, seed)
        return Observation(encoder=str(training.folder), network=entry.network), [training]

    def _evaluation(self, entry: Entry, seed: int, horizon: int = WINDOW_STEPS) -> Job:
        sizes, (observation, needs) = self.sizes, self._observation(entry, seed)
        settings = Evaluation(
            horizon=horizon,
            windows=sizes.test_windows,
            decoder_epochs=sizes.decoder_epochs,
            seed=seed,
            device=self.recipe.env.device,
        )
        cost = self._costs.evaluation(horizon, bool(entry.method and methods.find(entry.method).has_decoder))
        function = partial(evaluate, self._data.folder, observation, settings=settings)
        verb = "evaluate" if horizon == WINDOW_STEPS else f"evaluate{horizon}"
        return self._add("Metrics", f"{verb}-{entry.name}-{seed}", function, cost, self._data, *needs, of=entry)

    def _policy(self, agent: str, entry: Entry, seed: int, share: int = 100) -> Job:
        sizes, n, name = self.sizes, self.task.n_particles, entry.name
        (observation, needs), seen = self._observation(entry, 0), max(1, round(n * share / 100))
        if share < 100:
            observation, name = dataclasses.replace(observation, n_points=seen), f"{name}-{share}-percent"
        episodes, settings = sizes.mbpo_episodes, dict[str, object](seed=seed)
        if agent == "td3":
            episodes = sizes.td3_episodes
            settings |= {"preset": "paper", "episodes": episodes, "random_steps": sizes.td3_random_steps}
        recipe = dataclasses.replace(self.recipe, observation=observation)
        function = partial(policies.learn, agent, recipe, episodes=episodes, settings=settings)
        cost = self._costs.policy(agent, n, episodes, encodes=bool(entry.method))
        return self._add(agent.upper(), f"{agent}-{name}-{seed}", function, cost, *needs, of=entry)


def _trained_at(horizon: int) -> Entry:
    if horizon == Training.horizon:
        return entries.DIFFSRL
    return entries.diffsrl_with(f"horizon-{horizon}", f"horizon {horizon}", horizon=horizon)
