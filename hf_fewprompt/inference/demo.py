"""A page for trying a model by hand. It listens on loopback only, and shares and keeps nothing."""

import os
import signal
import tempfile
from pathlib import Path
from typing import Any

from ..model.errors import FewPromptError
from .classifier import Classifier
from .demo_answers import for_file, for_row, introduction

LOOPBACK = "127.0.0.1"
MAX_UPLOAD = "50mb"
STYLE = """
body:not([data-changed="true"]) #changed { display: none; }
body[data-changed="true"] #answer { opacity: 0.35; }
#warning textarea { background: #fff4d6; color: #4d3800; }
"""
# The browser itself compares the input with what was answered, so that no late reply can hide a change.
_KEY = "JSON.stringify([text, second, photo?.path])"
REMEMBER = f"(text, second, photo) => {{ window.asked = {_KEY}; return [text, second, photo]; }}"
COMPARE = f"(text, second, photo) => {{ document.body.dataset.changed = !!window.shown && window.shown !== {_KEY}; }}"
REVEAL = """() => {
    window.shown = window.asked;
    const top = () => document.querySelector("#warning textarea")?.offsetParent ? "#warning" : "#verdict";
    setTimeout(() => document.querySelector(top())?.scrollIntoView({block: "nearest"}), 200);
}"""


def import_gradio() -> Any:
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
    try:
        import gradio
    except ImportError as error:
        raise FewPromptError("The demo needs Gradio: pip install gradio") from error
    return gradio


def serve(classifier: Classifier, name: str, port: int) -> None:
    """Runs until it is stopped, and then deletes all that was uploaded."""
    for stop in ("SIGTERM", "SIGHUP", "SIGBREAK"):  # A closed terminal or a `kill` must clean up as Ctrl-C does.
        if hasattr(signal, stop) and signal.getsignal(getattr(signal, stop)) == signal.SIG_DFL:
            signal.signal(getattr(signal, stop), signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="fewprompt-demo-") as uploads:
        os.environ["GRADIO_TEMP_DIR"] = uploads
        _run(_page(classifier, name, Path(uploads)), port)


def _page(classifier: Classifier, name: str, folder: Path) -> Any:
    gradio = import_gradio()
    with gradio.Blocks(title="fewprompt demo", analytics_enabled=False) as page:
        gradio.HTML(introduction(classifier, name), html_template="${value}", padding=False)
        with gradio.Tab("One text"):
            _row_tab(gradio, classifier)
        with gradio.Tab("A file"):
            _file_tab(gradio, classifier, folder)
    return page


def _row_tab(gradio: Any, classifier: Classifier) -> None:
    task = classifier.located.task

    def classify(text: str, second: str, photo: str | None) -> list[Any]:
        return [gradio.update(value=value, visible=bool(value)) for value in for_row(classifier, text, second, photo)]

    with gradio.Row():
        with gradio.Column():
            text = gradio.Textbox(label="Text", lines=3)
            if task.reads_pairs:
                second = gradio.Textbox(label="Second text", lines=2)
            else:
                hint = "What to judge. Leave it empty " + (
                    "to find them." if task.finds_aspects else "for the whole text."
                )
                second = gradio.Textbox(label="Aspect", info=hint, visible=task.reads_aspects)
            photo = gradio.Image(
                label="Photo", type="filepath", sources=["upload"], height=160, visible="image" in task.roles
            )
            photo.preprocess = lambda upload: upload and upload.path  # Gradio would open it, and fail with no message.
            button = gradio.Button("Classify", variant="primary")
        with gradio.Column():
            gradio.Markdown("**The input has changed. Press Classify for a new answer.**", elem_id="changed")
            with gradio.Column(elem_id="answer"):
                shown = {"interactive": False, "visible": False}
                outputs = [
                    gradio.Textbox(label="Warning", elem_id="warning", max_lines=8, **shown),
                    gradio.Textbox(label="Answer", elem_id="verdict", max_lines=20, **shown),
                    gradio.Label(label="Probabilities", show_heading=False, visible=False, render=False),
                    gradio.HighlightedText(
                        label="The aspects, or the words that counted"
                        if task.finds_aspects
                        else "The words that counted",
                        color_map={"most": "#fdba74", "some": "#ffedd5"},
                        show_inline_category=task.finds_aspects,
                        elem_id="reasons",
                        **shown,
                    ),
                    gradio.Textbox(
                        label="The prompt",
                        info="The model judges which label best fills the blank.",
                        max_lines=8,
                        **shown,
                    ),
                ]
                outputs[2].render()  # Last, because it is long where there are many labels.
    inputs = [text, second, photo]
    asked = gradio.on(
        [button.click, text.submit, second.submit], classify, inputs, outputs, js=REMEMBER, show_progress_on=button
    )
    asked.then(None, js=REVEAL).then(None, inputs, js=COMPARE)
    gradio.on([part.change for part in inputs], None, inputs, js=COMPARE)


def _file_tab(gradio: Any, classifier: Classifier, folder: Path) -> None:
    def classify_file(file: str | None, column: str) -> list[Any]:
        message, table, output = for_file(classifier, file, column, folder)
        shares = table and {"headers": table[0], "data": table[1:]}
        return [gradio.update(value=value, visible=bool(value)) for value in (message, shares, output)]

    upload = gradio.File(
        label="A CSV, Excel, JSON or Parquet file, with a column of texts", height=140, elem_id="upload"
    )
    column = gradio.Textbox(label="Text column", info="Leave it empty if the column has a usual name.")
    button = gradio.Button("Classify the file", variant="primary")
    outputs = [
        gradio.Textbox(label="Summary", interactive=False, visible=False, max_lines=8),
        gradio.Dataframe(datatype="str", interactive=False, visible=False, elem_id="shares"),
        gradio.File(label="Each row with its answer", interactive=False, visible=False, elem_id="download"),
    ]
    button.click(classify_file, [upload, column], outputs, show_progress_on=upload)
    upload.change(lambda: [gradio.update(visible=False)] * len(outputs), None, outputs, api_visibility="private")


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
            css=STYLE,
            # The default theme fetches its fonts from Google.
            theme=import_gradio().themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
        )
    except OSError as error:
        raise FewPromptError(f"Port {port} is in use; choose another with --port.") from error
    print(f"http://{LOOPBACK}:{port}", flush=True)
    page.block_thread()
