"""The `plasticine` command. Each function is a verb, and its docstring is its help."""

import dataclasses
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import tyro

from . import representation
from .agents import TrajectoryOptimizer, TrajectorySettings
from .representation import Encoder, Training, exporting
from .storage import runs
from .study import collection, evaluation, offline, pictures, playing, policies, scoring
from .study import demo as demonstration
from .study.collection import Collection
from .study.conduct import Machines, Scope, Study
from .study.evaluation import Evaluation
from .study.recipes import Env, Observation, Recipe, Simulation
from .study.scheduling.sizes import NOTES, PRESETS, Sizes
from .support import limits, memory
from .tasks.names import RANDOM_TASKS, TASKS

_NAMES = (*TASKS, *RANDOM_TASKS)
#: How many envs `td3` steps at once on a task that varies.
_ENVS = 16
Task = Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="TASK", help=f"{', '.join(_NAMES)}, or a task file.")]
Data = Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="DATA", help="A folder from `plasticine collect`.")]
Out = Annotated[Path, tyro.conf.arg(help="The run's folder. The same command again resumes it.")]
Episodes = Annotated[int | None, tyro.conf.arg(help="How many to train for. Default: as many as suit the task.")]
Device = Annotated[str, tyro.conf.arg(help="cpu, cuda, cuda:N, or auto for a GPU where there is one.")]
Overwrite = Annotated[
    bool, tyro.conf.FlagCreatePairsOff, tyro.conf.arg(help="Replace the earlier run. No file of yours is removed.")
]


def collect(
    task: Task,
    out: Out,
    settings: Collection = Collection(),
    simulation: Simulation = Simulation(),
    overwrite: Overwrite = False,
) -> None:
    """Simulate a dataset for training encoders, from random and purposeful actions."""
    collection.collect(task, out, settings, simulation, overwrite)
    counts = ", ".join(f"{count} {split}" for split, count in (runs.results(out) or {}).items())
    print(f"The dataset is in {out}, with {counts} windows.")
    print(f"Next: plasticine train {out} --out FOLDER")


def train(
    data: Data,
    out: Out,
    method: str = "diffsrl",
    network: str | None = None,
    settings: Training = Training(),
    overwrite: Overwrite = False,
) -> None:
    """Train an encoder on a dataset.

    Args:
        method: diffsrl, autoencoder, cfm, e2c, forward, inverse, slices, supervised, or module:Class for your own.
        network: pointnet, pcn, cnn, mlp, or module:Class of your own torch module. Default: the observation's own.
    """
    checkpoint = representation.train(data, out, method, settings, network, overwrite)
    results = runs.results(out) or {}
    first, *later = results["validation_losses"]
    print(f"Validation loss {first:.4g} at the start, {min(later):.4g} at best.")
    print(f"{results['dropped_windows']} windows were dropped for giving NaN.")
    print(f"The encoder is {checkpoint}. Give it to score, mbpo or td3 as --encoder {out}")


def score(
    task: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="TASK", help=f"{', '.join(RANDOM_TASKS)}.")],
    encoder: str,
    out: Path = Path("runs/score"),
    name: str | None = None,
    network: str | None = None,
    any_task: bool = False,
    overwrite: Overwrite = False,
) -> None:
    """Score an encoder beside the shipped methods and five controls, in about a minute.

    Args:
        encoder: module:Class of a wrapper; a checkpoint or its run folder; or a shipped method's or a control's name.
        out: The folder for the tables and the plot.
        name: Of its row.
        network: module:Class, if the checkpoint holds a network of your own.
        any_task: Allow a checkpoint that was trained on another task.
    """
    print(scoring.score(encoder, task, out, name=name, network=network, any_task=any_task, overwrite=overwrite))
    print(f"\nSee {', '.join(scoring.FILES)} in {out}")


def export(
    encoder: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="ENCODER")],
    out: Path = Path("encoder.onnx"),
    task: str | None = None,
    network: str | None = None,
    overwrite: Overwrite = False,
) -> None:
    """Write an encoder as ONNX, from points (batch, n, 3) to latents.

    Args:
        encoder: A checkpoint or its run folder; or a method's name, for the encoder that ships for --task.
        out: A .onnx file.
        network: pcn, for a shipped PCN; or module:Class, if the checkpoint holds a network of your own.
    """
    if out.suffix.lower() != ".onnx":
        raise ValueError(f"The file's name must end in .onnx, and {out} does not.")
    if (out := out.expanduser()).exists() and not overwrite:
        raise FileExistsError(f"{out} exists; choose another --out, or add --overwrite.")
    exporting.export(Encoder.load(encoder, network, task), out)
    print(f"The encoder is {out}. ONNX Runtime gives the same latents from it.")


def evaluate(
    data: Data, out: Out, observation: Observation, settings: Evaluation = Evaluation(), overwrite: Overwrite = False
) -> None:
    """Measure an encoder as the DiffSRL paper does: rollout Chamfer distance and reward prediction error."""
    r = evaluation.evaluate(data, observation, out, settings, overwrite)
    chamfer = "none" if r["rollout_chamfer"] is None else f"{r['rollout_chamfer']:.4f}"
    print(f"Encoder          {observation.encoder}")
    print(f"Rollout Chamfer  {chamfer}  (resampling level {r['resampling_level']:.4f})")
    print(f"Test windows     {r['windows']}  ({r['diverged_windows']} diverged and are left out)")
    print(f"Reward MSE       {r['reward_mse']:.4f}  (the reward's variance is {r['reward_variance']:.4f})")
    print(f"Latent spread    {r['latent_spread']:.2%} of its size, in about {r['effective_rank']:.1f} directions")
    print("The latent has COLLAPSED." if r["collapsed"] else "The latent has not collapsed.")
    print(f"See {out / 'rollouts.png'}")


def _report(results: Mapping[str, Any], out: Path) -> None:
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
    _report(policies.learn("mbpo", recipe, out, episodes, settings, envs, overwrite, keep_best=True), out)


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
    if not (preset or overwrite) and (out / "run.json").exists() and runs.is_version_1(out):
        preset = "paper"  # The first release had no other.
    recipe = Recipe(task, env, observation)
    if envs is None:
        envs = _ENVS if preset != "paper" and recipe.varies else 1
    settings = {"seed": seed, "algorithm": algorithm, "preset": preset, "episodes": episodes}
    settings |= {"learning_rate": learning_rate, "random_steps": random_steps, "noise": noise}
    _report(policies.learn("td3", recipe, out, episodes, settings, envs, overwrite, keep_best=True), out)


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
    _report(policies.learn("optimize", Recipe(task, env), out, episodes, settings, overwrite=overwrite), out)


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
    camera = _given(azimuth=azimuth, elevation=elevation, distance=distance, width=size, height=size)
    changes = _given(variant=variant, n_particles=n_particles, camera=camera, device=device, render_mode="rgb_array")
    is_run = Path(source).is_dir() and (
        (Path(source) / "run.json").exists() or source.lower() not in map(str.lower, _NAMES)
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


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def demo(
    task: Task = "RandomRope",
    out: Out = Path("runs/demo"),
    n_particles: int | None = None,
    length: float = 1.0,
    device: Device = "cpu",
    overwrite: Overwrite = False,
) -> None:
    """Run the whole pipeline at a small size, in a few minutes.

    Args:
        n_particles: Default: the task's, up to 1000.
        length: Scales the data and the training.
    """
    length = limits.number("length", length, positive=True)
    results = demonstration.demo(task, out, n_particles, length, overwrite, device)
    if results.score:
        print(f"\n{results.score}\nSee {out / 'score' / 'score.png'}")
    print("\nMBPO's policy, which sees the material only through the new DiffSRL encoder:")
    _report(results.policy, out / "mbpo")


#: Each size of a study, to change from the preset's.
Changes = dataclasses.make_dataclass(
    "Changes",
    [
        (field.name, Annotated[get_args(field.type)[0] | None, tyro.conf.arg(help=f"{NOTES[field.name]}.")], None)
        for field in dataclasses.fields(Sizes)
    ],
    namespace={"__doc__": "Sizes. Default: the preset's."},
    frozen=True,
)


def study(
    out: Out,
    preset: Literal["quick", "laptop", "paper"] = "laptop",
    estimate: Annotated[bool, tyro.conf.FlagCreatePairsOff] = False,
    scope: Scope = Scope(),
    machines: Machines = Machines(),
    sizes: Changes = Changes(),  # type: ignore[valid-type]  # noqa: B008
    overwrite: Overwrite = False,
) -> None:
    """Run every experiment of the DiffSRL paper, and write a report.

    Args:
        preset: quick takes minutes and laptop a night; paper has the paper's sizes.
        estimate: Only print the time, disk and memory that it would take.
    """
    planned = Study(out, dataclasses.replace(PRESETS[preset], **_given(**vars(sizes))), scope, machines)
    if not estimate:
        planned.check(overwrite)
    print(planned.estimate(overwrite), flush=True)
    if estimate:
        return
    failures = planned.run(overwrite)
    print(f"See {out / 'report' / 'index.html'}")
    for name, error in failures.items():
        print(f"{name} failed. {error}")
    if failures:
        raise ValueError(f"{len(failures)} jobs failed; see {out / 'jobs'}/*/logs. The same command tries them again.")


_VERBS: Sequence[Callable[..., None]] = (
    demo,
    score,
    collect,
    train,
    export,
    evaluate,
    mbpo,
    td3,
    optimize,
    play,
    minari,
    study,
)


def main(arguments: Sequence[str] | None = None) -> None:
    """A user's mistake prints one line. Set PLASTICINE_TRACEBACK=1 to see where it was raised."""
    memory.keep_freed()
    try:
        tyro.extras.subcommand_cli_from_dict(
            {verb.__name__: verb for verb in _VERBS},
            prog="plasticine",
            description="Soft-body manipulation on a differentiable simulator. Start with `plasticine demo`.",
            args=(sys.argv[1:] if arguments is None else arguments) or ["--help"],
            config=(tyro.conf.OmitArgPrefixes, tyro.conf.DisallowNone),
        )
    except KeyboardInterrupt:
        print("Stopped. The same command again resumes from the last save.", file=sys.stderr)
        sys.exit(130)
    except (ValueError, OSError) as error:
        if os.environ.get("PLASTICINE_TRACEBACK"):
            raise
        print("plasticine: error:", *str(error).split(), file=sys.stderr)
        sys.exit(1)
