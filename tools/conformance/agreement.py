"""How closely public models agree with onnxruntime."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime
from benchmarks.networks import SHAPES
from benchmarks.published import file_of, image
from onnxruntime import GraphOptimizationLevel

from intrinsics.models import compile_model
from intrinsics.models.trial import difference, nudged

_LEVELS = ("DISABLE_ALL", "ENABLE_BASIC", "ENABLE_EXTENDED", "ENABLE_ALL")


def agreements(name: str, folder: Path, count: int) -> Iterator[tuple[float, float, float]]:
    """For each of `count` inputs, differences as shares of the first output's largest value.

    They are ours from onnxruntime's nearest level of optimisation; the greatest between its
    levels; and the greatest that it shows when the input moves by its last bit.
    """
    path, is_text = file_of(name, folder), name.startswith("minilm")
    model = compile_model(path, shapes=SHAPES["minilm"] if is_text else None)
    sessions = [_session(path, level) for level in _LEVELS]
    for feeds in map(_tokens if is_text else image, range(count)):
        ours, theirs = model.run(feeds)[0], [each.run(None, feeds)[0] for each in sessions]
        moved = theirs if is_text else [each.run(None, nudged(feeds))[0] for each in sessions]
        yield (
            min(difference(ours, expected) for expected in theirs),
            max(difference(a, b) for a in theirs for b in theirs),
            max(map(difference, moved, theirs)),
        )


def _tokens(seed: int) -> dict[str, np.ndarray]:
    ids = np.random.default_rng(seed).integers(1000, 30000, SHAPES["minilm"]["input_ids"])
    return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def _session(path: Path, level: str) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(GraphOptimizationLevel, f"ORT_{level}")
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options)
