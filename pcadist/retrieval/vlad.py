"""SIFT, a k-means vocabulary, and VLAD."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from pcadist.errors import InputError, require
from pcadist.linalg.normalize import normalize

SIFT_WIDTH = 128
# A larger picture is scaled down to this: SIFT's pyramids take about 250 bytes a pixel.
SIFT_PIXELS = 2_000_000
SIFT_BYTES = 250 * SIFT_PIXELS
KMEANS_ROUNDS = 25


@contextmanager
def single_threaded() -> Iterator[None]:
    """While a task runs on every core, OpenCV's own threads would only be in the way."""
    cv2 = require("cv2", "pictures")
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(threads)


def sift(image: Any) -> np.ndarray:
    """The descriptors of a grey Pillow image, as bytes: OpenCV's are whole numbers."""
    if (shrink := (SIFT_PIXELS / (image.width * image.height)) ** 0.5) < 1:
        image = image.resize([max(1, int(side * shrink)) for side in image.size], reducing_gap=3)
    pixels = np.asarray(image)
    if pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels).round().clip(0, 255).astype(np.uint8)
    _, found = require("cv2", "pictures").SIFT_create().detectAndCompute(pixels, None)
    return np.empty((0, SIFT_WIDTH), np.uint8) if found is None else found.astype(np.uint8)


def root_sift(features: np.ndarray) -> np.ndarray:
    return normalize(features, ["rootsift"], np.empty(features.shape, np.float32))


def learn_vocabulary(features: np.ndarray, words: int, seed: int) -> np.ndarray:
    cv2 = require("cv2", "pictures")
    if len(features) < words:
        raise InputError(
            f"The pictures have {len(features)} SIFT features, too few for {words} words. Give "
            "more pictures, fewer --words, or the --vocabulary of another archive."
        )
    cv2.setRNGSeed(seed % 2**31 + 1)
    rounds = (cv2.TERM_CRITERIA_MAX_ITER, KMEANS_ROUNDS, 0)
    centres: np.ndarray = cv2.kmeans(
        root_sift(features), words, None, rounds, 1, cv2.KMEANS_PP_CENTERS
    )[2]
    return centres


def vlad(features: np.ndarray, vocabulary: np.ndarray) -> np.ndarray:
    """The sums of residuals by nearest word, with signed square root, per-word L2 and L2."""
    points = root_sift(features)
    nearest = np.argmax(points @ vocabulary.T - np.vecdot(vocabulary, vocabulary) / 2, axis=1)
    members = (nearest == np.arange(len(vocabulary))[:, None]).astype(np.float32)
    sums = (members @ (points - vocabulary[nearest])).reshape(1, -1)
    return normalize(sums, ["power", f"intra:{SIFT_WIDTH}", "l2"], np.empty_like(sums))[0]
