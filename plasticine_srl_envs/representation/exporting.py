"""Writing an encoder as ONNX, for programs that have neither this package nor torch."""

import importlib.util
import logging
import warnings
from pathlib import Path

import numpy as np
import torch

from ..storage import files
from ..support.isolation import own_settings, seeded
from .encoder import Encoder

#: The file's latents may differ from the encoder's by this share of their length, or of one.
_TOLERANCE = 1e-3
#: The file is checked on clouds of these sizes, in batches of these.
_TRIED = ((1, 1), (37, 3), (3001, 2))


@own_settings(grad=False)
def export(encoder: Encoder, path: Path) -> None:
    """From "points" (batch, n, 3) to "latent" (batch, d). It is run and compared with the encoder before it is kept."""
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise ValueError("Writing ONNX needs other packages: pip install 'plasticine-srl-envs[export]'.")
    import onnxruntime

    module, is_cloud = encoder.module().to("cpu", torch.float32), encoder.sensor.unordered

    def sample(n: int, batch: int) -> torch.Tensor:
        shape = (n, 3) if is_cloud else encoder.sensor.shape(encoder.description.n_particles)
        values = encoder.description.scale * torch.randn(batch, *shape, generator=torch.Generator().manual_seed(n))
        return values + (torch.tensor(encoder.description.center) if shape[-1] == 3 else 1)

    sizes = {0: "batch"} | ({1: "n"} if is_cloud else {})
    with seeded(0), warnings.catch_warnings(action="ignore"):
        log = logging.getLogger("torch.onnx")
        log.setLevel(max(logging.ERROR, level := log.level))  # It lists what it cannot do for other libraries.
        try:
            names = {"input_names": ["points"], "output_names": ["latent"]}
            program = torch.onnx.export(module, (sample(50, 2),), dynamic_shapes=(sizes,), verbose=False, **names)  # type: ignore[arg-type]
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).splitlines()[0]
            raise ValueError(f"Torch cannot export the network {encoder.description.network}: {cause}") from error
        finally:
            log.setLevel(level)
    assert program
    content = program.model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    if any(isinstance(session.get_inputs()[0].shape[axis], int) for axis in sizes):
        raise ValueError(f"The network {encoder.description.network} takes only one size, so it is not exported.")
    for points in (sample(*each) for each in _TRIED):
        wanted, (found,) = module(points).numpy(), session.run(None, {"points": points.numpy()})
        if np.linalg.norm(found - wanted) > _TOLERANCE * max(1, np.linalg.norm(wanted)):
            raise ValueError(f"As ONNX the network gives another latent for {tuple(points.shape)}, so it is not kept.")
    files.write_bytes(path, content)
