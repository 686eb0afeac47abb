"""Run the Triton kernels in the interpreter, which must be switched on before Triton loads.

Prints, as JSON, each case's errors against the reference.
"""

import json

import torch

from hsibench.scan.check import call_backend, make_random_operands, measure_errors
from hsibench.scan.gpu import launch
from hsibench.scan.operands import Options

NO_OPTIONAL = {"D": None, "z": None, "delta_bias": None}


def measure_case(shape, zoh, softplus, transform=lambda operands: operands):
    operands, dy = make_random_operands(*shape)
    operands = transform(operands)
    dy = dy.to(operands.x.dtype)
    return measure_errors("triton", operands, Options(zoh, softplus), dy, torch.device("cpu"))


def scale_steps(scale):
    return lambda operands: operands._replace(delta=operands.delta * scale, **NO_OPTIONAL)


def slice_bfloat16(operands):
    return operands._make(
        torch.cat([t, t], -1).bfloat16()[..., : t.shape[-1]] if t.ndim > 2 else t for t in operands
    )


def count_nan_mismatches():
    operands, _ = make_random_operands(1, 4, 3, 2)
    operands.delta[0, 2, 1] = torch.nan
    actual, expected = (
        call_backend(name, operands, Options(True, True)) for name in ("triton", "reference")
    )
    return {"y": int((actual.isnan() != expected.isnan()).sum())}


results = {
    "length 1": measure_case((1, 1, 1, 1, 1), zoh=True, softplus=True),
    "tiles and groups": measure_case((1, 2, 70, 5, 2), zoh=False, softplus=True),
    "chunks": measure_case((1, 17, 4, 3, 1), False, False, scale_steps(1)),
    "rings": measure_case((1, 2, 3, 19, 1), zoh=False, softplus=True),
    "tiny steps": measure_case((1, 2, 8, 4, 1), True, False, scale_steps(1e-8)),
    "huge steps": measure_case((1, 2, 8, 4, 1), True, True, scale_steps(1e3)),
    "bfloat16": measure_case((2, 2, 8, 4, 1), True, True, slice_bfloat16),
    "nan": count_nan_mismatches(),
}
# The interpreter is slow, so these reach the paths of long sequences and large batches early.
launch.CHUNK_LENGTH, launch.MIN_CHUNKS_PER_SEGMENT = 2, 2
results["segments"] = measure_case((2, 9, 6, 3, 1), zoh=True, softplus=True)
results["two segments"] = measure_case((1, 5, 4, 2, 2), False, False, scale_steps(1))
launch.CHUNK_LENGTH, launch.MIN_CHUNKS_PER_SEGMENT, launch.SMALL_LINK_BLOCK = 1, 1, 2
results["link blocks"] = measure_case((1, 4, 2, 17, 1), False, False, scale_steps(1))
launch.PROGRAM_COUNT, launch.REDUCTION_BLOCK = 2, 1
results["shared workers"] = measure_case((3, 2, 4, 2, 1), zoh=False, softplus=True)
print(json.dumps(results))
