"""Building a network from its name or class, and building it again from what a checkpoint says."""

import ast
import copy
import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict
from torch import nn

from ..sensors import AllPoints, CameraPoints, DepthImages, Sensor, TrackedPoints
from ..support import identity, imports, limits
from ..support.isolation import seeded
from .networks import ImageEncoder, PointEncoder, TrackedEncoder
from .pointnet import PointNet

#: A registered name; a class or its import path; a class with arguments, as a `partial`; or a module, which is copied.
Network = str | type[nn.Module] | functools.partial[nn.Module] | nn.Module


@dataclass(frozen=True)
class Registered:
    """A class, the sensors that it can follow, and the arguments that take the leading sizes of an observation."""

    kind: type[nn.Module]
    sensors: tuple[type[Sensor], ...]
    sizes: tuple[str, ...] = ()


#: A sensor's standard network is the first that can follow it.
NETWORKS = {
    "mlp": Registered(TrackedEncoder, (TrackedPoints,), ("n_points",)),
    "pointnet": Registered(PointNet, (AllPoints, CameraPoints, TrackedPoints)),
    "pcn": Registered(PointEncoder, (AllPoints, CameraPoints, TrackedPoints)),
    "cnn": Registered(ImageEncoder, (DepthImages,), ("cameras", "height", "width")),
}


class Construction(BaseModel):
    """How a network was built.

    Attributes:
        arguments: of its constructor, each as a Python literal, which keeps a tuple apart from a list.
        seed: of the global generators, for what the constructor draws and the weights do not hold.
        complete: whether those build it again. If not, whoever loads it has to bring the network.
    """

    model_config = ConfigDict(frozen=True)

    arguments: dict[str, str] = {}
    seed: int = 0
    complete: bool = True


def standard(sensor: Sensor, paper: bool) -> str:
    name = next(name for name, entry in NETWORKS.items() if isinstance(sensor, entry.sensors))
    return "pcn" if paper and name == "pointnet" else name


def is_pcn(network: Network | None) -> bool:
    return network is not None and _parts(network)[0] is PointEncoder


def create(
    network: Network, sensor: Sensor, n_particles: int, seed: int, latent_size: int | None = None
) -> tuple[nn.Module, str, Construction]:
    """A new network, its name, and how to build it again. It draws from the global generators, just seeded."""
    kind, given = _parts(network)
    name = next((name for name, entry in NETWORKS.items() if entry.kind is kind), imports.path_of(kind))
    sizes = _sizes(name, sensor, n_particles)
    if latent_size is not None:
        if "latent_size" not in _parameters(kind) or "latent_size" in given or isinstance(network, nn.Module):
            raise ValueError(f"latent_size cannot be set for {name}: it has its own, or takes no such argument.")
        sizes["latent_size"] = limits.count("latent_size", latent_size, 2**16)
    module = _build(network, kind, sizes)
    arguments = {key: repr(value) for key, value in (_defaults(kind) | sizes | given).items() if _is_literal(value)}
    construction = Construction(arguments=arguments, seed=seed)
    if _is_built(network) and not _builds(kind, construction, module):
        return module, imports.path_of(kind), construction.model_copy(update={"complete": False})
    return module, name, construction


def restore(
    name: str, construction: Construction | None, network: Network | None, sensor: Sensor, latent_size: int
) -> nn.Module:
    """The network that a checkpoint describes, without its weights. `network` is the user's word on a class of theirs.

    Files of the first release have no `construction`.
    """
    known: dict[str, Any] = {}
    if isinstance(network, str) and network.lower() in NETWORKS and network.lower() != name:
        raise ValueError(f"its network is {name}, not {network}.")
    if name in NETWORKS:
        network, known = name, {} if construction else _sizes(name, sensor, 0) | {"latent_size": latent_size}
    elif construction and not construction.complete and not _is_built(network):
        raise ValueError(
            f"its {name} was built with arguments that could not be stored. "
            "Pass the same module or functools.partial as network=."
        )
    elif (network := imports.already_imported(name, nn.Module) if network is None else network) is None:
        raise ValueError(
            f"it holds weights for the class {name}, and a file may not import code. "
            f"If you trust it, pass network='{name}' (--network on the command line)."
        )
    kind = _parts(network)[0]
    with seeded(construction.seed if construction else 0):
        module = _build(network, kind, _arguments(construction) if construction else known)
    if construction and construction.complete and _is_built(network) and not _builds(kind, construction, module):
        raise ValueError(
            f"its {name} was built with the arguments {_arguments(construction)}, and the network given differs. "
            "Pass the class alone as network=."
        )
    return module


def choices(network: Network | None) -> dict[str, str] | None:
    """What decides a run's result besides the network's class: the arguments given, or all of a module."""
    if isinstance(network, nn.Module):
        return {"module": identity.describe(network)}
    given = _parts(network)[1] if network else {}
    return {key: identity.describe(value) for key, value in given.items()} or None


def _is_built(network: Network | None) -> bool:
    """Whether it comes with its arguments."""
    return isinstance(network, nn.Module | functools.partial)


def _parts(network: Network) -> tuple[type[nn.Module], dict[str, Any]]:
    """Its class, and the arguments that it shows. A module shows those that it keeps under their own names."""
    if isinstance(network, str):
        if ":" in network:
            return imports.import_class(network, nn.Module), {}
        if network.lower() not in NETWORKS:
            raise ValueError(f"Unknown network '{network}'; use {', '.join(NETWORKS)}, or module:Class for your own.")
        return NETWORKS[network.lower()].kind, {}
    if isinstance(network, nn.Module):
        kept = vars(network)
        return type(network), {name: kept[name] for name in _parameters(type(network)) if name in kept}
    kind: Any = network.func if isinstance(network, functools.partial) else network
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise ValueError(f"network must be a name, a torch module, its class or a partial of that, not {network!r}.")
    if isinstance(network, functools.partial):
        return kind, dict(zip(_parameters(kind), network.args, strict=False)) | network.keywords
    return kind, {}


def _build(network: Network, kind: type[nn.Module], arguments: Mapping[str, Any]) -> nn.Module:
    if isinstance(network, nn.Module):
        return copy.deepcopy(network)
    given = _parts(network)[1] if isinstance(network, functools.partial) else {}
    constructor: Callable[..., nn.Module] = network if isinstance(network, functools.partial) else kind
    try:
        return constructor(**{name: value for name, value in arguments.items() if name not in given})
    except TypeError as error:
        raise ValueError(f"{kind.__name__} cannot be built with the arguments {given or arguments}: {error}") from error


def _builds(kind: type[nn.Module], construction: Construction, module: nn.Module) -> bool:
    """Whether the construction gives that module again, apart from its weights."""
    try:
        with seeded(construction.seed):
            return identity.layout(kind(**_arguments(construction))) == identity.layout(module)
    except Exception:  # The arguments are a guess, and the user's constructor may refuse them in any way.
        return False


def _sizes(name: str, sensor: Sensor, n_particles: int) -> dict[str, Any]:
    if name not in NETWORKS:
        return {}
    if not isinstance(sensor, NETWORKS[name].sensors):
        kinds = " or ".join(f"'{each.kind}'" for each in NETWORKS[name].sensors)
        raise ValueError(f"The network '{name}' takes the observation {kinds}, not '{sensor.kind}'.")
    return dict(zip(NETWORKS[name].sizes, sensor.shape(n_particles), strict=False))


def _parameters(kind: type[nn.Module]) -> dict[str, inspect.Parameter]:
    """Of the constructor, those that can be given by name."""
    parameters = list(inspect.signature(kind.__init__).parameters.values())[1:]
    return {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}


def _defaults(kind: type[nn.Module]) -> dict[str, Any]:
    """These are stored too, so that a checkpoint outlives a change to them."""
    return {name: p.default for name, p in _parameters(kind).items() if p.default is not p.empty}


def _is_literal(value: Any) -> bool:
    try:
        return bool(ast.literal_eval(repr(value)) == value)
    except (ValueError, SyntaxError):
        return False


def _arguments(construction: Construction) -> dict[str, Any]:
    try:
        return {name: ast.literal_eval(text) for name, text in construction.arguments.items()}
    except (ValueError, SyntaxError):
        raise ValueError("its network's arguments are damaged.") from None
