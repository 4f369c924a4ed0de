"""Envs and wrappers as plain settings, which a run folder can store and rebuild."""

import dataclasses
import inspect
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import gymnasium as gym
from gymnasium.vector import VectorEnv

from ..representation import Encoder, shipped
from ..storage import files, runs
from ..support import imports, isolation, limits, sources
from ..tasks import files as task_files
from ..wrappers import (
    BlindObservation,
    CameraObservation,
    CentroidObservation,
    DownsampleObservation,
    KeypointObservation,
    LatentObservation,
    LearnedObservation,
)

#: The wrappers that need no encoder, by name.
_PLAIN = {
    "downsample": DownsampleObservation,
    "keypoints": KeypointObservation,
    "centroid": CentroidObservation,
    "blind": BlindObservation,
}
#: The arguments of the `CameraObservation` through which every encoder sees in the score.
SENSOR: dict[str, Any] = {
    "cameras": [{"width": 64, "height": 64}],
    "n_points": 64,
    "noise": 0.005,
    "outliers": 0.08,
    "goal": True,
}


@dataclass(frozen=True, kw_only=True)
class Simulation:
    """The simulation's settings."""

    n_particles: int | None = None
    """Default: the task's, which is 8192 for a fixed one. Fewer are faster; 1000 is enough to try things out."""
    particle_mass: float | None = None
    """Scales the reward. Default: the material weighs what it does in PlasticineLab."""
    softness: float | None = None
    """Contact reaches 2.3 / softness beyond a tool; 0 for no margin. Default: the task's."""
    device: str = "cpu"
    """cpu, cuda, cuda:N, or auto for a GPU where there is one."""


@dataclass(frozen=True, kw_only=True)
class Env(Simulation):
    """The env's settings."""

    variant: int = 1
    """Which of the task's goals; the fixed tasks have 1 to 5."""
    target: Path | None = None
    """In place of the task's own: a grid of mass (.npy), or a cloud (.npy, .csv, .ply, .pcd and others)."""
    contact_loss: Literal["hard", "soft"] = "hard"
    """In the reward: each tool's distance to its nearest particle, or a smooth mean."""
    dtype: Literal["float32", "float64"] = "float32"


@dataclass(frozen=True, kw_only=True)
class Observation:
    """What the policy sees."""

    encoder: str = "downsample"
    """A checkpoint or its run folder; a method's name, for its shipped encoder; module:Class; or
    downsample, keypoints, centroid or blind."""
    n_points: int | None = None
    """Let the encoder see only this many particles."""
    cameras: int = 0
    """Let it see only what this many depth cameras see."""
    camera_noise: float = 0.0
    """The standard deviation of noise on those points."""
    sensor: Literal["score"] | None = None
    """In place of those two: see as in the score, through one camera with noise and outliers."""
    any_task: bool = False
    """Allow a checkpoint that was trained on another task."""
    network: str | None = None
    """pcn, for a shipped PCN; or module:Class, if the checkpoint holds a network of your own."""

    @property
    def kind(self) -> Literal["plain", "class", "checkpoint"]:
        if self.encoder.lower() in _PLAIN:
            return "plain"
        return "class" if ":" in self.encoder and self.encoder.rpartition(":")[2].isidentifier() else "checkpoint"

    @property
    def imports(self) -> list[str]:
        """The user's code that building it runs."""
        return [path for path in (self.kind == "class" and self.encoder, self.network) if path and ":" in path]

    def wrap(self, env: Any) -> Any:
        def apply(wrapper: Any, env: Any, **arguments: Any) -> Any:
            return (wrapper.vector if isinstance(env, VectorEnv) else wrapper)(env, **arguments)

        if self.sensor:
            if self.cameras or self.camera_noise:
                raise ValueError("--sensor has its own camera and noise, so leave out --cameras and --camera-noise.")
            env = apply(CameraObservation, env, **SENSOR | {"goal": env.unwrapped.task.observes_goal})
        elif self.cameras:
            env = apply(CameraObservation, env, cameras=self.cameras, noise=self.camera_noise)
        elif self.camera_noise:
            raise ValueError("--camera-noise needs --cameras.")
        subset = {} if self.n_points is None else {"n_points": self.n_points}
        if self.kind == "plain":
            if subset and self.encoder.lower() != "downsample":
                raise ValueError(f"--n-points does not apply to --encoder {self.encoder}.")
            return apply(_PLAIN[self.encoder.lower()], env, **subset)
        if self.kind == "class":
            wrapper = imports.import_class(self.encoder, LatentObservation)
            try:
                inspect.signature(wrapper.__init__).bind("self", "env", **subset)
            except TypeError as error:
                raise ValueError(f"{self.encoder} cannot be built from the command line: {error}.") from None
            with isolation.seeded(0):  # Random weights must be the same whenever the run builds them.
                return apply(wrapper, env, **subset)
        return apply(
            LearnedObservation, env, checkpoint=self.encoder, any_task=self.any_task, network=self.network, **subset
        )


@dataclass(frozen=True)
class Recipe:
    """A task by name or file, the env's settings, and its wrappers if it has any."""

    task: str
    env: Env = dataclasses.field(default_factory=Env)
    observation: Observation | None = None

    def __post_init__(self) -> None:
        if unset := [name for name in ("n_particles", "softness") if getattr(self.env, name) is None]:
            scene = task_files.load(self.task).scene(self.env.variant)
            own = {name: getattr(scene, name) for name in unset}
            object.__setattr__(self, "env", dataclasses.replace(self.env, **own))
        if (seen := self.observation) and shipped.is_name(seen.encoder):
            encoder = str(shipped.find(self.task, seen.encoder.lower(), seen.network))
            object.__setattr__(self, "observation", dataclasses.replace(seen, encoder=encoder, network=None))

    def as_run_in(self, folder: Path) -> "Recipe":
        """A shipped encoder's name meant the PCN in the first release, and still does for a run that it began."""
        if not (self.observation and runs.holds_version_1(folder)):
            return self
        own = Path(self.observation.encoder)
        if own.parent != shipped.FOLDER or not (pcn := own.with_stem(f"{own.stem}-pcn")).exists():
            return self
        return dataclasses.replace(self, observation=dataclasses.replace(self.observation, encoder=str(pcn)))

    def make(self, num_envs: int = 1, **changes: Any) -> Any:
        arguments: dict[str, Any] = {"task": self.task} | dataclasses.asdict(self.env)
        arguments |= {"target": self.env.target and str(self.env.target)} | changes  # So that its spec is plain JSON.
        env = (
            gym.make("Plasticine-v0", **arguments)
            if num_envs == 1
            else gym.make_vec("Plasticine-v0", num_envs, **arguments)
        )
        return self.observation.wrap(env) if self.observation else env

    @property
    def varies(self) -> bool:
        return task_files.load(self.task).variant(self.env.variant).varies

    @property
    def sources(self) -> list[Path | None]:
        """The files that it reads."""
        checkpoint = self.observation and self.observation.kind == "checkpoint" and self.observation.encoder
        return [task_files.load(self.task).path, self.env.target, Path(checkpoint) if checkpoint else None]

    def _store(self, folder: Path, earlier: Path) -> dict[str, Any]:
        """Copy every file that the recipe reads into a folder. Returns its settings, with paths relative to that.

        Args:
            earlier: where a run may have such copies already.
        """
        task, env = task_files.load(self.task), dataclasses.asdict(self.env)
        if self.env.target:
            env["target"] = "target" + self.env.target.suffix
            shutil.copyfile(self.env.target.expanduser(), folder / env["target"])
        observation = self.observation and dataclasses.asdict(self.observation)
        if self.observation and observation and self.observation.kind == "checkpoint":
            observation["encoder"] = "encoder.safetensors"
            _store_encoder(self.observation, folder / observation["encoder"], earlier / observation["encoder"])
        if observation:
            observation |= {
                key: imports.absolute(observation[key]) for key in ("encoder", "network") if observation[key]
            }
        name = task.name if task.is_built_in else task_files.copy(task, folder).name
        contents = {path.name: files.digest(path.read_bytes()) for path in sorted(folder.iterdir())}
        return {"task": name, "env": env, "observation": observation, "inputs": contents}

    def _uses(self) -> list[object]:
        """What of the user's decides its observations: a network's class, or a wrapper with the weights it loaded."""
        if not (observation := self.observation) or observation.kind == "plain":
            return []
        if observation.kind == "checkpoint":
            return [type(Encoder.load(observation.encoder, observation.network).network)]
        return [self.make()] if sources.of(imports.import_class(observation.encoder, LatentObservation)) else []

    @contextmanager
    def open_run(
        self,
        folder: Path,
        job: str,
        settings: Mapping[str, Any],
        overwrite: bool,
        reads: Path | None = None,
        uses: Iterable[object] = (),
        outputs: Iterable[str] = (),
    ) -> Iterator[Path]:
        """`runs.open_run`, with the recipe and its files stored so that the folder alone can rebuild it."""
        with tempfile.TemporaryDirectory() as staging:
            stored = self._store(Path(staging), folder / "inputs")
            copies = {f"inputs/{path.name}": path for path in Path(staging).iterdir()}
            inputs, uses = [*self.sources, reads], [*self._uses(), *uses]
            with runs.open_run(folder, job, stored | dict(settings), overwrite, inputs, uses, [*copies, *outputs]):
                for name, path in copies.items():
                    if not ((folder / name).is_file() and (folder / name).read_bytes() == path.read_bytes()):
                        files.write_bytes(folder / name, path.read_bytes())
                yield folder

    @classmethod
    def of_run(cls, folder: Path, device: str = "cpu") -> "Recipe":
        """The recipe that a run folder stores."""
        settings = runs.read_record(folder)["settings"]
        if "env" not in settings:
            raise ValueError(f"{folder} holds an encoder's training, which has no env.")

        for name, digest in settings["inputs"].items():
            if files.file_digest(path := limits.file(folder / "inputs" / name, "input of the run")) != digest:
                raise ValueError(
                    f"{path} is damaged, or was changed after the run; the command that wrote it puts it back."
                )

        def locate(name: Any) -> Any:
            return os.fspath(folder / "inputs" / name) if name in settings["inputs"] else name

        target, observation = settings["env"]["target"], settings["observation"]
        env = Env(**settings["env"] | {"target": target and Path(locate(target)), "device": device})
        return cls(
            locate(settings["task"]),
            env,
            observation and Observation(**observation | {"encoder": locate(observation["encoder"])}),
        )


def _store_encoder(observation: Observation, path: Path, earlier: Path) -> None:
    """An earlier copy of the same encoder is kept as it is, since another release may have written it otherwise."""

    def saved(source: str | Path) -> bytes:
        Encoder.load(source, observation.network).save(path)
        return path.read_bytes()

    content = saved(observation.encoder)
    with suppress(ValueError, OSError):
        if saved(earlier) == content:
            content = earlier.read_bytes()
    path.write_bytes(content)
