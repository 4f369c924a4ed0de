"""How large a study is."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, get_args

from ...representation.methods import Method
from ...storage import runs
from ...support import limits
from ...tasks.names import EPISODE_STEPS
from ..collection import Collection


@dataclass(frozen=True, kw_only=True)
class Sizes:
    """Each field's note is its help on the command line, and its label in the report.

    Those that begin with `ranking_` are for the tasks that vary, and the others for the paper's experiments.
    """

    ranking_encoder_seeds: Annotated[int, "Seeds of each method's encoder"]
    ranking_policy_seeds: Annotated[int, "Seeds of each encoder's MBPO and TD3"]
    ranking_mbpo_updates: Annotated[int, "MBPO's updates, of 8 episodes each"]
    ranking_td3_episodes: Annotated[int, "TD3's episodes in each of 16 envs"]
    ranking_windows: Annotated[int, "Windows in the dataset that a method trains on"] = Collection.windows
    ranking_epochs: Annotated[int, "Epochs of a method"] = Method.epochs
    n_particles: Annotated[int, "Particles"]
    windows: Annotated[int, "Windows in each task's dataset"]
    iterations: Annotated[int, "Iterations of each trajectory optimisation in it"]
    epochs: Annotated[int, "Epochs of each baseline, and of the autoencoder that DiffSRL starts from"]
    diffsrl_epochs: Annotated[int, "Epochs of DiffSRL"]
    decoder_epochs: Annotated[int, "Epochs of the decoder of a method that has none"]
    test_windows: Annotated[int, "Test windows simulated, at most"]
    encoder_seeds: Annotated[int, "Encoder seeds in the table"]
    policy_seeds: Annotated[int, "Policy seeds, all on the first seed's encoder"]
    ablation_seeds: Annotated[int, "Seeds in the ablations"]
    mbpo_episodes: Annotated[int, "MBPO episodes"]
    td3_episodes: Annotated[int, "TD3 episodes"]
    td3_random_steps: Annotated[int, "Random steps before TD3 learns"]
    horizons: Annotated[tuple[int, ...], "Training horizons in the sweep"]

    def __post_init__(self) -> None:
        most = {"n_particles": limits.PARTICLES} | {name: limits.SEEDS for name in vars(self) if "seeds" in name}
        least = {"decoder_epochs": 0, "td3_random_steps": 0, "ablation_seeds": 0, "iterations": 5}
        for name, value in vars(self).items():
            if name != "horizons":
                limits.count(name, value, most.get(name), least.get(name, 1))
        for horizon in self.horizons:
            limits.count("horizons", horizon, EPISODE_STEPS // 2)

    @property
    def of_ranking(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name.startswith("ranking_")}

    @property
    def of_paper(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self.of_ranking}


#: Each size's note.
NOTES: dict[str, str] = {field.name: get_args(field.type)[1] for field in dataclasses.fields(Sizes)}

PRESETS = {
    "quick": Sizes(
        ranking_encoder_seeds=1,
        ranking_policy_seeds=1,
        ranking_mbpo_updates=10,
        ranking_td3_episodes=10,
        n_particles=256,
        windows=300,
        iterations=10,
        epochs=2,
        diffsrl_epochs=1,
        decoder_epochs=1,
        test_windows=24,
        encoder_seeds=1,
        policy_seeds=1,
        ablation_seeds=1,
        mbpo_episodes=15,
        td3_episodes=6,
        td3_random_steps=150,
        horizons=(1, 7),
    ),
    "laptop": Sizes(
        ranking_encoder_seeds=1,
        ranking_policy_seeds=2,
        ranking_mbpo_updates=150,
        ranking_td3_episodes=64,
        n_particles=512,
        windows=600,
        iterations=10,
        epochs=3,
        diffsrl_epochs=1,
        decoder_epochs=1,
        test_windows=50,
        encoder_seeds=3,
        policy_seeds=2,
        ablation_seeds=1,
        mbpo_episodes=30,
        td3_episodes=50,
        td3_random_steps=500,
        horizons=(1, 3, 5, 7, 10),
    ),
    "paper": Sizes(
        ranking_encoder_seeds=5,
        ranking_policy_seeds=5,
        ranking_mbpo_updates=400,
        ranking_td3_episodes=250,
        n_particles=8192,
        windows=6000,
        iterations=20,
        epochs=40,
        diffsrl_epochs=20,
        decoder_epochs=40,
        test_windows=500,
        encoder_seeds=5,
        policy_seeds=5,
        ablation_seeds=5,
        mbpo_episodes=200,
        td3_episodes=1000,
        td3_random_steps=2500,
        horizons=tuple(range(1, 11)),
    ),
}
#: Where the first release's laptop preset differs.
_FIRST_LAPTOP = {
    "n_particles": 2048,
    "windows": 1800,
    "iterations": 20,
    "test_windows": 150,
    "policy_seeds": 3,
    "mbpo_episodes": 60,
    "td3_episodes": 200,
    "td3_random_steps": 2500,
}


def preset_for(folder: Path, name: str, overwrite: bool) -> Sizes:
    """A study that the first release began goes on with what the name meant then."""
    is_first = name == "laptop" and not overwrite and runs.holds_version_1(folder)
    return dataclasses.replace(PRESETS[name], **_FIRST_LAPTOP if is_first else {})  # type: ignore[arg-type]
