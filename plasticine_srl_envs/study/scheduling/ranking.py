"""The experiments that rank encoders on a task that varies, as jobs: the score, MBPO and TD3."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ...representation import Training, methods, shipped, train
from ...storage import files
from .. import controls, policies, scoring
from ..collection import Collection, collect
from ..recipes import Observation, Recipe, Simulation
from .costs import RankingCosts
from .entries import UNTRAINED, Entry
from .graph import Job
from .plan import AGENTS, Plan, seeds
from .sizes import Sizes

#: With these, an autoencoder goes on from its start for as many updates as DiffSRL.
AS_DIFFSRL = {name: getattr(methods.DiffSRL, name) for name in ("epochs", "batch_size", "learning_rate")}
#: These look at no cloud, so they need no camera.
_WITHOUT_CAMERA = ("keypoints", "blind")


class RankingPlan(Plan):
    """Policies see through the score's camera, since on clean clouds an untrained encoder does nearly as well as any.

    Each encoder's policies have the same seeds, and so the same training episodes.
    """

    def __init__(self, folder: Path, recipe: Recipe, sizes: Sizes, chosen: Sequence[Entry]) -> None:
        super().__init__(folder, recipe, sizes, chosen)
        self._costs = RankingCosts(recipe.task, recipe.env.device, sizes)
        self.has_score = scoring.has_rows(self.task.file)
        # The shipped encoders are what one seed gives at these sizes, and their scores ship too.
        is_default = (sizes.ranking_windows, sizes.ranking_epochs) == (Collection.windows, methods.Method.epochs)
        self.uses_shipped = self.has_score and is_default and sizes.ranking_encoder_seeds == 1
        #: By the entry's name. Those that are left out have a stored row.
        self.scores = {
            entry.name: seeds(sizes.ranking_encoder_seeds if _is_made(entry) else 1, self._score, entry)
            for entry in chosen
            if self.has_score and (entry.code or (_is_made(entry) and not self.uses_shipped))
        }
        self.curves = {
            agent: {entry.name: seeds(sizes.ranking_policy_seeds, self._policy, agent, entry) for entry in chosen}
            for agent in AGENTS
        }

    @property
    def record(self) -> dict[str, Any]:
        """Seeds of policies may be added later."""
        return {name: value for name, value in self.sizes.of_ranking.items() if name != "ranking_policy_seeds"}

    def _data(self) -> Job:
        settings, simulation = Collection(windows=self.sizes.ranking_windows), Simulation(device=self.recipe.env.device)
        function = partial(collect, self.recipe.task, settings=settings, simulation=simulation)
        return self._add("Data", "data", function, self._costs.collection())

    def _training(self, entry: Entry, seed: int, is_start: bool = False) -> Job:
        data, name = self._data(), f"train-{entry.name}-{seed}"
        if not entry.method:
            untrained = partial(controls.write_untrained, data.folder, seed=seed)
            return self._add("Training", name, untrained, self._costs.training(0), data)
        kind, start = methods.find(entry.method), []
        own: dict[str, Any] = {"epochs": self.sizes.ranking_epochs}
        if not is_start and (kind is methods.AutoEncoder or issubclass(kind, methods.DiffSRL)):
            first = dataclasses.replace(entry, name=f"{entry.name}-start") if entry.network else Entry("start", "")
            start = [self._training(dataclasses.replace(first, method="autoencoder"), seed, is_start=True)]
            own = AS_DIFFSRL | {"init": start[0].folder}
        settings = Training(preset="standard", seed=seed, device=self.recipe.env.device, **own)
        function = partial(train, data.folder, method=entry.method, settings=settings, network=entry.network)
        cost = self._costs.training(own["epochs"], issubclass(kind, methods.DiffSRL))
        return self._add("Training", name, function, cost, data, *start, of=entry)

    def _observation(self, entry: Entry, seed: int) -> tuple[Observation, list[Job]]:
        if not _is_made(entry):
            return Observation(encoder=entry.frozen, network=entry.network), []
        if self.uses_shipped and not entry.code:
            return Observation(encoder=str(shipped.path(self.task.file.name, entry.name))), []
        training = self._training(entry, seed % self.sizes.ranking_encoder_seeds)
        return Observation(encoder=str(training.folder), network=entry.network), [training]

    def _score(self, entry: Entry, seed: int) -> Job:
        observation, needs = self._observation(entry, seed)
        function = partial(scoring.measure_in, dataclasses.replace(self.recipe, observation=observation))
        return self._add("Score", f"score-{entry.name}-{seed}", function, self._costs.score(), *needs, of=entry)

    def _policy(self, agent: str, entry: Entry, seed: int) -> Job:
        observation, needs = self._observation(entry, seed)
        if entry.frozen not in _WITHOUT_CAMERA:
            observation = dataclasses.replace(observation, sensor="score")
        envs, episodes, settings = 1, self.sizes.ranking_mbpo_updates, {"seed": seed}
        if agent == "td3":
            envs, episodes = policies.ENVS, self.sizes.ranking_td3_episodes
            settings["episodes"] = episodes
        recipe = dataclasses.replace(self.recipe, observation=observation)
        function = partial(policies.learn, agent, recipe, episodes=episodes, settings=settings, envs=envs)
        cost = self._costs.policy(agent, episodes)
        if _is_made(entry) and not needs:  # A later release may ship other weights, and other scores with them.
            entry = dataclasses.replace(entry, code=files.file_digest(Path(observation.encoder)))
        return self._add(agent.upper(), f"{agent}-{entry.name}-{seed}", function, cost, *needs, of=entry)


def _is_made(entry: Entry) -> bool:
    """From a dataset and a seed."""
    return bool(entry.method) or entry == UNTRAINED
