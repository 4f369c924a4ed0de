"""The verbs that train, play and export policies and plans."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

from ..agents import TrajectoryOptimizer, TrajectorySettings
from ..storage import runs
from ..study import offline, pictures, playing, policies
from ..study.recipes import Env, Observation, Recipe
from ..support import limits
from .arguments import NAMES, Device, Episodes, Out, Overwrite, Task, given


def report(results: Mapping[str, Any], out: Path) -> None:
    print(f"Return {results['return']:.1f}; random actions get {results['random_return']:.1f}.")
    if count := results.get("test_episodes"):
        print(f"Progress {results['progress']:.2f} and success {results['success']:.0%}, over {count} test episodes.")
    elif "progress" in results:  # A run of version 1 has none.
        print(f"Progress {results['progress']:.2f}, which is {'a' if results['success'] else 'no'} success.")
    if (best := results.get("best")) and best["episodes"] < len(results["returns"]):
        figures = f"return {best['return']:.1f}, progress {best['progress']:.2f} and success {best['success']:.0%}"
        print(f"{out / policies.BEST}, from episode {best['episodes']}, has {figures}.")
    print(f"See {out / 'episode.gif'} and {out / 'curve.png'}")


def mbpo(
    task: Task,
    out: Out,
    episodes: Episodes = None,
    envs: int = 1,
    learning_rate: float | None = None,
    batch: int | None = None,
    require_gradient: bool = True,
    seed: int = 0,
    observation: Observation = Observation(),
    env: Env = Env(),
    overwrite: Overwrite = False,
) -> None:
    """Train a policy by gradients through the simulator and the encoder.

    Args:
        envs: Average each gradient over this many envs, with action noise on all but the first.
        learning_rate: At the start. Default: one that suits the task.
        batch: Episodes that each update learns from. Default: one, or several on a task that varies.
        require_gradient: Refuse an encoder that gives no gradient.
    """
    settings = {"seed": seed, "learning_rate": learning_rate, "batch": batch, "require_gradient": require_gradient}
    recipe = Recipe(task, env, observation)
    report(policies.learn("mbpo", recipe, out, episodes, settings, envs, overwrite, keep_best=True), out)


def td3(
    task: Task,
    out: Out,
    algorithm: Literal["td3", "sac", "ppo"] = "td3",
    preset: Literal["standard", "paper"] | None = None,
    episodes: Episodes = None,
    envs: int | None = None,
    learning_rate: float | None = None,
    random_steps: int | None = None,
    noise: float | None = None,
    seed: int = 0,
    observation: Observation = Observation(),
    env: Env = Env(),
    overwrite: Overwrite = False,
) -> None:
    """Train a policy with Stable-Baselines3's TD3, SAC or PPO.

    Args:
        preset: Default: standard. paper has the DiffSRL paper's settings, with which TD3 learns little.
        envs: Step this many envs at once. Each plays every episode. Default: one, or 16 on a task that varies.
        learning_rate: Default: one that suits the task, as for the next two.
        random_steps: Taken before learning starts.
        noise: The standard deviation of the exploration noise, at the start.
    """
    if not (preset or overwrite) and runs.holds_version_1(out):
        preset = "paper"  # The first release had no other.
    recipe = Recipe(task, env, observation)
    if envs is None:
        envs = policies.ENVS if preset != "paper" and recipe.varies else 1
    settings: dict[str, Any] = {"seed": seed, "algorithm": algorithm, "preset": preset, "episodes": episodes}
    settings |= {"learning_rate": learning_rate, "random_steps": random_steps, "noise": noise}
    report(policies.learn("td3", recipe, out, episodes, settings, envs, overwrite, keep_best=True), out)


def optimize(
    task: Task,
    out: Out,
    episodes: Episodes = None,
    learning_rate: float = TrajectorySettings.learning_rate,
    guide: Literal["soft", "hard"] = "soft",
    seed: int = 0,
    env: Env = Env(),
    overwrite: Overwrite = False,
) -> None:
    """Optimise one episode's actions by gradient descent.

    Args:
        guide: The contact loss that gradients follow. Returns are always the env's own.
    """
    settings = {"seed": seed, "learning_rate": learning_rate, "guide": guide}
    report(policies.learn("optimize", Recipe(task, env), out, episodes, settings, overwrite=overwrite), out)
    if (out / policies.PATH).exists():  # A run of version 1 has none.
        print(f"The tools' path is {out / policies.PATH}")


def play(
    source: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="RUN_OR_TASK")],
    out: Path = Path("episode.gif"),
    variant: int | None = None,
    n_particles: int | None = None,
    azimuth: float | None = None,
    elevation: float | None = None,
    distance: float | None = None,
    size: int | None = None,
    seed: int | None = None,
    episode: int | None = None,
    device: Device = "cpu",
    best: Annotated[bool, tyro.conf.FlagCreatePairsOff] = False,
    trust: Annotated[bool, tyro.conf.FlagCreatePairsOff] = False,
    overwrite: Overwrite = False,
) -> None:
    """Film an episode: of a trained policy, or of random actions on a task.

    Args:
        source: A folder from mbpo, td3 or optimize; or a task's name or file.
        out: A .gif or .mp4. A strip of key frames goes beside it, as .png.
        variant: Default: the run's.
        n_particles: Default: the run's.
        azimuth: Of the camera, in degrees. Default: the task's.
        elevation: Of the camera, in degrees.
        distance: Of the camera. The world is a cube of side 1.
        size: The frames' side in pixels.
        seed: Draws the episode, on a task that varies. Default: 0, or that of the episode that was optimised.
        episode: Play this test episode, from 0 to 99.
        best: Play the run's best policy, in place of its last.
        trust: Import the classes of your own that the folder names.
    """
    pictures.check_video(out)
    if (strip := out.with_suffix(".png")).exists() and not pictures.is_ours(strip):
        raise FileExistsError(f"{strip} exists, and the key frames would replace it; move it, or choose another --out.")
    for path in (out, strip):
        if path.exists() and not overwrite:
            raise FileExistsError(f"{path} exists; choose another --out, or add --overwrite.")
    camera = given(azimuth=azimuth, elevation=elevation, distance=distance, width=size, height=size)
    changes = given(variant=variant, n_particles=n_particles, camera=camera, device=device, render_mode="rgb_array")
    is_run = Path(source).is_dir() and (
        (Path(source) / "run.json").exists() or source.lower() not in map(str.lower, NAMES)
    )
    if is_run:
        env, agent = policies.rebuild(Path(source), trust, policies.BEST if best else policies.LAST, **changes)
    else:
        env, agent = Recipe(source).make(**changes), None
    own = agent.seed if isinstance(agent, TrajectoryOptimizer) else 0
    played = playing.play_episode(env, agent, limits.count("seed", own if seed is None else seed, least=0), episode)
    pictures.write_video(out, played.frames)
    pictures.write_image(strip, pictures.key_frames(played.frames))
    toward_goal = f", progress {played.info['progress']:.2f}" if "progress" in played.info else ""
    print(f"Return {played.total:.1f}{toward_goal}.")
    print(f"See {out} and {strip}")


def minari(
    source: Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="RUN")],
    dataset_id: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="ID")],
    episodes: int | None = None,
    noise: float = 0.0,
    seed: int = 0,
    clouds: Annotated[bool, tyro.conf.FlagCreatePairsOff] = False,
    encoder: str | None = None,
    trust: Annotated[bool, tyro.conf.FlagCreatePairsOff] = False,
) -> None:
    """Export episodes as a Minari dataset.

    Args:
        source: A folder from collect, mbpo, td3 or optimize.
        dataset_id: Such as plasticine/rope/td3-v0.
        episodes: Default: all of a collection's; of a policy 100, or one if all would be the same.
        noise: The standard deviation of noise on a policy's actions.
        seed: Of a policy's first episode.
        clouds: Store the clouds themselves, in place of the latents that the policy sees.
        encoder: Store a collection as this encoder sees it. It takes what mbpo's --encoder does.
        trust: Import the classes of your own that the folder names.
    """
    made = offline.export_run(source, dataset_id, encoder, trust, episodes, noise=noise, seed=seed, clouds=clouds)
    print(f"{made.total_episodes} episodes are in {made.storage.data_path}")
    print(f"Load them with minari.load_dataset({dataset_id!r})")
