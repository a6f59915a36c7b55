"""Serves a model over HTTP. An export is served without torch."""

import contextlib
import ipaddress
import logging
import os
import re

from ..api.loading import Loader, Model
from ..model.errors import FewPromptError
from ..model.rows import Rows
from ..model.task_spec import Effort, Precision
from .batching import Batcher
from .intake import MAX_BYTES, MAX_BYTES_WITH_PHOTOS, MAX_QUEUE, MAX_ROWS, Intake, RequestLimits
from .metrics import Metrics
from .server_routes import server_app
from .serving import LOOPBACK, Server, listen, serving, stopping_on_signals

logger = logging.getLogger(__name__)

KEY_VARIABLE = "FEWPROMPT_API_KEY"


def serve(
    model: Model,
    *,
    host: str = LOOPBACK,
    port: int = 8000,
    block: bool = True,
    max_rows: int = MAX_ROWS,
    max_bytes: int | None = None,
    max_queue: int = MAX_QUEUE,
    device: str | None = None,
    precision: Precision = "auto",
    effort: Effort | None = None,
    batch_size: int | None = None,
) -> Server:
    """Answers HTTP requests in the Hugging Face text-classification protocol, as `fewprompt serve` does.

    If the environment sets `FEWPROMPT_API_KEY`, a request must carry it as a bearer token.

    Args:
        model: As for `load`, or what `load` returned.
        host: The address to listen on. By default only this computer can connect, and with "0.0.0.0" any can.
        port: The port, or 0 for any that is free.
        block: Print the address, and serve until Ctrl-C or SIGTERM. Otherwise return at once, as suits a notebook.
        max_rows: The most rows in a request.
        max_bytes: The largest body. By default it is 2 MB, or 20 MB if the model reads photos.
        max_queue: The most requests that are accepted and not yet answered.
        device, precision, effort, batch_size: As for `load`.

    Returns:
        The server, with its `url`. If `block` is false, it runs until `close` or the end of a `with` block, which
        wait until the accepted requests are answered.

    Example:
        >>> import hf_fewprompt
        >>> from huggingface_hub import InferenceClient
        >>> with hf_fewprompt.serve("out/reviews", port=0, block=False) as server:
        ...     ranked = InferenceClient(server.url).text_classification("The strap broke in a week.")
        >>> sorted(item.label for item in ranked)
        ['negative', 'positive']
    """
    key, loader = _key(), Loader(model, device, precision, effort, batch_size)
    usual_bytes = MAX_BYTES_WITH_PHOTOS if "image" in loader.spec.roles else MAX_BYTES
    limits = RequestLimits(max_rows, usual_bytes if max_bytes is None else max_bytes, max_queue)
    with stopping_on_signals():
        with contextlib.ExitStack() as closing:
            listener = closing.enter_context(listen(port, host=host))
            is_local = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
            classifier, metrics = loader.load(), Metrics(loader.spec)
            # A model's first row is slow, and shows whether it runs at all.
            classifier.examine(Rows(["Hello."], ["Hello."] if loader.spec.reads_pairs else None))
            intake = Intake(closing.enter_context(Batcher(classifier, metrics.observe)), limits)
            # A page that gives this computer a name of its own still lacks the key, so a proxy may use any name.
            app = server_app(intake, metrics, key, any_host=bool(key) or not is_local)
            url = closing.enter_context(serving(app, listener))
            closing.callback(intake.drain)
            server = Server(url, closing.pop_all())
        if not (is_local or key):
            logger.warning(f"Anyone who can reach {url} can use the model. To require a key, set {KEY_VARIABLE}.")
        if block:
            with server:
                logger.info(f"The model is served at this address, and {url}/docs describes it. Ctrl-C stops it.")
                print(url, flush=True)
                server.wait()
                logger.info("Finishing the requests that were accepted. Ctrl-C drops them.")
    return server


def _key() -> str | None:
    """A blank one is most likely a secret that failed to load, and must not leave the server open."""
    if (key := os.environ.get(KEY_VARIABLE)) is not None and not re.fullmatch(r"[!-~]+", key := key.strip()):
        raise FewPromptError(f"{KEY_VARIABLE} is blank, or has a space or a character outside ASCII.")
    return key
