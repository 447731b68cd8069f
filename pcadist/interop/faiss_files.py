"""faiss's linear vector transforms: y = A x + b."""

import numpy as np

from pcadist.errors import InputError, require
from pcadist.model import Model
from pcadist.storage import Folder


def to_bytes(model: Model) -> bytes:
    faiss = require("faiss", "faiss")
    matrix = model.matrix().astype(np.float32)
    transform = faiss.LinearTransform(model.dimensions, model.n_components, True)
    faiss.copy_array_to_vector(matrix.ravel(), transform.A)
    faiss.copy_array_to_vector((matrix @ -model.mean).astype(np.float32), transform.b)
    transform.is_trained = True
    writer = faiss.VectorIOWriter()
    faiss.write_VectorTransform(transform, writer)
    return bytes(faiss.vector_to_array(writer.data))


def read(place: Folder) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """The matrix, the mean that it subtracts, and the eigenvalues if the file has them."""
    faiss = require("faiss", "faiss")
    reader = faiss.VectorIOReader()
    faiss.copy_array_to_vector(np.frombuffer(place.parent.read(place.name), np.uint8), reader.data)
    try:
        stored = faiss.read_VectorTransform(reader)
        transform = faiss.downcast_VectorTransform(stored)
        if not isinstance(transform, faiss.LinearTransform):
            raise InputError(
                f"{place} holds a {type(transform).__name__}, which is no linear map. "
                "Give a PCAMatrix or a LinearTransform."
            )
        count, width = transform.d_out, transform.d_in
        matrix = (
            faiss.vector_to_array(transform.A)[: count * width].reshape(count, width).astype(float)
        )
        bias = (
            faiss.vector_to_array(transform.b)[:count] if transform.have_bias else np.zeros(count)
        )
        mean, values = np.zeros(width), None
        if isinstance(transform, faiss.PCAMatrix):
            mean = faiss.vector_to_array(transform.mean).astype(float)
            if not (transform.random_rotation or transform.balanced_bins):
                values = faiss.vector_to_array(transform.eigenvalues)[:count]
        mean -= np.linalg.lstsq(matrix, matrix @ mean + bias)[0]
    except InputError:
        raise
    except (MemoryError, RuntimeError, ValueError) as error:
        raise InputError(
            f"{place} is damaged, or is not a trained faiss vector transform. OpenCV's files end in "
            ".yml, .xml or .json, and pcadist's in .npz."
        ) from error
    if np.abs(matrix @ mean + bias).max() > 1e-4 * np.abs(bias).max() + 1e-30:
        raise InputError(
            f"The bias in {place} is not the image of any mean, so a model cannot express it."
        )
    return matrix, mean, values
