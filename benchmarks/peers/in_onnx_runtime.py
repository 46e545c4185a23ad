"""Batch prediction in ONNX Runtime, from raw texts or photos, with its best export and batch size."""

import functools
import os
import time
import warnings

import numpy as np
import onnxruntime
import torch
from onnxruntime.transformers.optimizer import optimize_model
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from benchmarks.peers import dinov2_script, minilm_script

# The settings are chosen on this fraction of the rows.
TRIAL_FRACTION = 8
WIDTH = 384


def exports(network, example, free_axes, kind, heads, folder):
    """PyTorch's export, as it is and with attention and the like fused by ONNX Runtime's own tool."""
    plain, fused = f"{folder}/plain.onnx", f"{folder}/fused.onnx"
    # The eager form of attention is the one that the tool recognises.
    for module in network.modules():
        if hasattr(module, "set_attn_implementation"):
            module.set_attn_implementation("eager")
    options = {"input_names": ["input"], "dynamic_axes": {"input": free_axes}, "dynamo": False}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network.eval(), (example,), plain, **options)
    optimize_model(plain, kind, heads, WIDTH, opt_level=1).save_model_to_file(fused)
    return [plain, fused]


def fastest(paths, sizes, predict, rows):
    """A function that predicts all the rows, and its settings in words."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    trials, sample = [], rows[::TRIAL_FRACTION]
    for path in paths:
        session = onnxruntime.InferenceSession(path, options)
        predict(session, sizes[0], sample[:4])
        for size in sizes:
            started = time.perf_counter()
            predict(session, size, sample)
            trials.append((time.perf_counter() - started, path, size))
    _, path, size = min(trials)
    run = functools.partial(predict, onnxruntime.InferenceSession(path, options), size, rows)
    return run, f"{os.path.basename(path)} in batches of {size}"


def for_texts(texts, classes, folder):
    """Our own export has one length, so it could not gain from batches of like length."""
    tokenizer = Tokenizer.from_str(
        AutoTokenizer.from_pretrained(minilm_script.NAME).backend_tokenizer.to_str()
    )
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)

    def predict(session, size, texts):
        ids = [each.ids for each in tokenizer.encode_batch_fast(texts)]
        order, results = np.argsort(list(map(len, ids))), np.empty((len(ids), classes), np.float32)
        for rows in np.split(order, range(size, len(order), size)):
            padded = [ids[row] + [0] * (len(ids[rows[-1]]) - len(ids[row])) for row in rows]
            results[rows] = session.run(None, {"input": np.array(padded)})[0]
        return results

    example = torch.tensor([[101, 2000, 2001, 102], [101, 2000, 102, 0]])
    paths = exports(minilm_script.Classifier(classes), example, [0, 1], "bert", 12, folder)
    return fastest(paths, (8, 16, 32, 64), predict, texts)


def for_photos(files, our_export, folder):
    def predict(session, size, files):
        parts = np.split(dinov2_script.photos(files), range(size, len(files), size))
        return np.concatenate([session.run(None, {"input": part})[0] for part in parts])

    paths = exports(
        dinov2_script.Body(), torch.zeros(2, 224, 224, 3, dtype=torch.uint8), [0], "vit", 6, folder
    )
    return fastest([*paths, our_export], (1, 4, 16), predict, files)
