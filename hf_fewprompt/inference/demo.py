"""A page for trying a model by hand. It listens on loopback only, and shares and keeps nothing."""

import os
import signal
import tempfile
from typing import Any

from ..data.examples import Example
from ..model.errors import FewPromptError
from .classifier import Classifier

LOOPBACK = "127.0.0.1"
MAX_UPLOAD = "50mb"


def answer(classifier: Classifier, text: str, aspect: str, photo: Any) -> tuple[dict[str, float] | None, str, str]:
    """The probabilities, the prompt that the model read, and any warning."""
    example = Example(1, (text or "").strip(), (aspect or "").strip(), photo, None)
    scores = classifier.score([example])
    warning = scores.warnings.get(0, "")
    note = f"{warning[:1].upper()}{warning[1:]}." if warning else ""
    if not example.text and (photo is None or "image" in warning):
        return None, "", note
    prompt = "This model has no prompt to show."
    if getattr(classifier.module, "prompt", None) is not None:
        prompt = classifier.module.show_prompt(example.text, example.aspect, None if "image" in warning else photo)
    return dict(zip(classifier.labels.names, scores.probabilities[0].tolist(), strict=True)), prompt, note


def import_gradio() -> Any:
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
    try:
        import gradio
    except ImportError as error:
        raise FewPromptError("The demo needs Gradio: pip install gradio") from error
    return gradio


def serve(classifier: Classifier, port: int) -> None:
    """Runs until it is stopped, and then deletes the photos that were uploaded."""
    for name in ("SIGTERM", "SIGHUP", "SIGBREAK"):  # A closed terminal or a `kill` must clean up as Ctrl-C does.
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="fewprompt-demo-") as uploads:
        os.environ["GRADIO_TEMP_DIR"] = uploads
        _run(_page(classifier), port)


def _page(classifier: Classifier) -> Any:
    gradio, roles = import_gradio(), classifier.located.task.roles

    def classify(text: str, aspect: str, photo: Any) -> tuple[Any, ...]:
        probabilities, prompt, note = answer(classifier, text, aspect, photo)
        return probabilities, prompt, gradio.update(value=note, visible=bool(note))

    with gradio.Blocks(title="fewprompt demo", analytics_enabled=False) as page:
        gradio.Markdown("# Try the classifier")
        with gradio.Row():
            with gradio.Column():
                text = gradio.Textbox(label="Text", lines=3)
                if "text_pair" in roles:
                    aspect = gradio.Textbox(label="Second text", lines=2)
                else:
                    hint = "What to judge. Leave it empty for the whole text."
                    aspect = gradio.Textbox(label="Aspect", info=hint, visible="aspect" in roles)
                photo = gradio.Image(
                    label="Photo",
                    type="filepath",
                    image_mode=None,
                    sources=["upload"],
                    height=200,
                    visible="image" in roles,
                )
                button = gradio.Button("Classify", variant="primary")
            with gradio.Column():
                probabilities = gradio.Label(label="Probabilities", num_top_classes=10)
                prompt = gradio.Textbox(label="The prompt that the model read", lines=3, interactive=False)
                note = gradio.Textbox(label="Warning", interactive=False, visible=False)
        gradio.on(
            [button.click, text.submit, aspect.submit], classify, [text, aspect, photo], [probabilities, prompt, note]
        )
    return page


def _run(page: Any, port: int) -> None:
    try:
        page.launch(
            server_name=LOOPBACK,
            server_port=port,
            share=False,
            quiet=True,
            prevent_thread_lock=True,
            max_file_size=MAX_UPLOAD,
            ssr_mode=False,
            footer_links=[],
            # The default theme fetches its fonts from Google.
            theme=import_gradio().themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
        )
    except OSError as error:
        raise FewPromptError(f"Port {port} is in use; choose another with --port.") from error
    print(f"http://{LOOPBACK}:{port}", flush=True)
    page.block_thread()
