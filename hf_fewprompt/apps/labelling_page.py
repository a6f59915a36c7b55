"""The labelling page: from a file of unlabelled rows to a trained model, in the browser."""

import contextlib
import logging
import os
from pathlib import Path

from ..inference.sources import Column, Columns, Data, Reading
from ..labelling.embedding import Embedding
from ..labelling.project.opening import open_project
from ..labelling.sheets import LabelList
from ..model.task_spec import Precision
from .serving import Server, listen, serving

logger = logging.getLogger(__name__)

USUAL_PORT = 7870


def label(
    rows: Data,
    project: str | os.PathLike[str],
    *,
    labels: LabelList = None,
    multi_label: bool | None = None,
    port: int | None = None,
    block: bool = True,
    text_column: Columns = None,
    label_column: Columns = None,
    aspect_column: Column = None,
    pair_column: Column = None,
    image_column: Column = None,
    encoding: str | None = None,
    sheet: str | None = None,
    no_header: bool = False,
    sentence_backbone: str | Path | None = None,
    image_backbone: str | Path | None = None,
    keep_quotes: bool = False,
    device: str | None = None,
    precision: Precision = "auto",
) -> Server:
    """Serves a page, on this computer only, on which to find labels, label rows, check them and train a model.

    Args:
        rows: A path, a Hub data set's name, a list, a DataFrame or a Dataset. Labels that they have are a start.
        project: The folder for the answers, the labelled file and the model. Give it again to go on.
        labels: Labels to begin with: their names, or each name with a description. The page can add more.
        multi_label: Whether a row may have any number of labels. The page can change it.
        port: The port on 127.0.0.1, or 0 for any. By default it is 7870 if that is free.
        block: Print the address, and serve until Ctrl-C. Otherwise return at once, as suits a notebook.
        text_column, label_column, aspect_column, pair_column, image_column, encoding, sheet, no_header: As for `fit`.
            With none of them, a file is read as this project last read it.
        sentence_backbone, image_backbone, keep_quotes, device, precision: As for `fit`. They serve both the page's
            guesses and the trained model.

    Returns:
        The page's server, with its `url`. If `block` is false, it runs until `close` or the end of a `with` block.

    Example:
        >>> import hf_fewprompt
        >>> with hf_fewprompt.label("examples/data/tickets.csv", "out/tickets", block=False) as page:
        ...     page.url.startswith("http://127.0.0.1:")
        True
    """
    reading = Reading(text_column, label_column, aspect_column, pair_column, image_column, encoding, sheet, no_header)
    embedding = Embedding(sentence_backbone, image_backbone, keep_quotes, device, precision)
    with contextlib.ExitStack() as closing:
        listener = closing.enter_context(listen(port, USUAL_PORT))
        opened = closing.enter_context(open_project(rows, project, labels, multi_label, reading, embedding))

        from .labelling_routes import labelling_app  # It imports torch, which a wrong option or file need not wait for.

        url = closing.enter_context(serving(labelling_app(opened), listener))
        opened.store.remember(address=url)
        page = Server(url, closing.pop_all())
    if block:
        with page:
            logger.info(
                "Open this address in a browser. Ctrl-C stops the page, and the same command takes it up again."
            )
            print(url, flush=True)
            page.wait()
    return page
