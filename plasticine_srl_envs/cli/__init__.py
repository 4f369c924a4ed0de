"""The `plasticine` command. Each verb is a function, and its docstring is its help."""

import os
import sys
from collections.abc import Callable, Sequence

import tyro

from ..support import memory
from .agents import mbpo, minari, optimize, play, td3
from .encoders import collect, evaluate, export, score, train
from .studies import demo, fit, study

VERBS: Sequence[Callable[..., None]] = (
    demo,
    score,
    collect,
    train,
    export,
    evaluate,
    mbpo,
    td3,
    optimize,
    fit,
    play,
    minari,
    study,
)


def main(arguments: Sequence[str] | None = None) -> None:
    """A user's mistake prints one line. Set PLASTICINE_TRACEBACK=1 to see where it was raised."""
    memory.keep_freed()
    try:
        tyro.extras.subcommand_cli_from_dict(
            {verb.__name__: verb for verb in VERBS},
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
