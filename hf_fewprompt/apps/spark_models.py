"""Gets a model to Spark's workers, which may share no folder and no Hub token with the driver."""

import functools
import os
import shutil
import tempfile
import threading
import weakref
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..api.loading import Loader
from ..inference.classifier import Classifier
from ..model.errors import FewPromptError
from ..model.task_spec import Effort, Precision

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

MODELS_KEPT = 2  # In a query with two models, a worker may be given either one's tasks.

_outboxes: weakref.WeakKeyDictionary[object, Path] = weakref.WeakKeyDictionary()
_sending = threading.Lock()


class SentModel(NamedTuple):
    """The archive's name holds a hash of its files, so a model that replaces another is never taken for it."""

    archive: str
    device: str | None
    precision: Precision
    effort: Effort | None
    batch_size: int | None


def send_model(session: "SparkSession", loader: Loader) -> SentModel:
    """Spark copies an archive once to each executor, and each model is handed to it once."""
    is_connect = ".connect." in type(session).__module__  # It has no SparkContext.
    send = functools.partial(session.addArtifacts, archive=True) if is_connect else session.sparkContext.addArchive
    with _sending, loader.on_disk() as located:
        outbox = _outbox(session if is_connect else session.sparkContext)
        # Notebooks that share a cluster may send the same model, and Spark refuses two files by one name.
        archive = outbox / f"{outbox.name}-{located.fingerprint()[:32]}.zip"
        if not archive.exists():
            try:
                with zipfile.ZipFile(archive, "w", strict_timestamps=False) as packed:
                    for file in located.defining_files():
                        packed.write(file, file.relative_to(located.folder))
                if located.has_changed:
                    raise FewPromptError(f"{located.folder} changed while it was being sent to the workers; try again.")
                send(str(archive))
            except BaseException:
                archive.unlink(missing_ok=True)
                raise
    if (ready := loader.ready) is None:
        return SentModel(archive.name, loader.device, loader.precision, loader.effort, loader.batch_size)
    precision = getattr(ready.scorer, "precision", ready.precision)
    return SentModel(archive.name, None, precision, ready.effort, ready.batch_size)  # type: ignore[arg-type]


def _outbox(cluster: object) -> Path:
    """An executor that joins later fetches the archives from here, so they stay for as long as the connection."""
    if cluster not in _outboxes:
        _outboxes[cluster] = Path(tempfile.mkdtemp(prefix="fewprompt-"))
        weakref.finalize(cluster, shutil.rmtree, _outboxes[cluster], ignore_errors=True)
    return _outboxes[cluster]


@functools.lru_cache(MODELS_KEPT)
def load_sent(model: SentModel) -> Classifier:
    """In a Python worker, which Spark keeps from one task to the next."""
    from pyspark import SparkFiles, TaskContext  # Late, because a client of Spark Connect may have neither.

    # For torch and exports Spark sets OMP_NUM_THREADS, but each worker's tokenizer would take every core.
    if task := TaskContext.get():
        os.environ.setdefault("RAYON_NUM_THREADS", str(task.cpus()))
    return Loader(SparkFiles.get(model.archive), model.device, model.precision, model.effort, model.batch_size).load()
