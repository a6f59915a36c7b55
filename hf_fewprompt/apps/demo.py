"""A page for trying a model by hand. It listens on loopback only, and shares and keeps nothing."""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import gradio as gr

from ..data.columns import NO_COLUMN
from ..data.workbooks import sheet_names
from ..inference.classifier import Cancelled, Classifier
from ..model.errors import FewPromptError
from .jobs import Job
from .one_text import answer_text
from .serving import LOOPBACK, stopping_on_signals
from .views import plain_message, view
from .whole_file import Choices, answer_file, inspect_file

MAX_UPLOAD = "50mb"
# The default theme fetches its fonts from Google.
THEME = gr.themes.Default(primary_hue="indigo", font=["system-ui", "sans-serif"], font_mono=["monospace"])
# The browser itself compares the input with what was asked, so that no late reply can hide a change.
_KEY = "JSON.stringify([text, second, photo?.path])"
ASK = f"""(text, second, photo) => {{
    Object.assign(document.body.dataset, {{changed: false, reveal: true}}), window.asked = {_KEY};
    return [text, second, photo];
}}"""
COMPARE = f"(text, second, photo) => {{ document.body.dataset.changed = !!window.asked && window.asked !== {_KEY}; }}"
REVEAL = """() => setTimeout(() => {
    const top = document.querySelector("[data-reveal=true] #answer :is(.notice, .verdict)");
    if (top) top.scrollIntoView({block: "nearest"}), document.body.dataset.reveal = false;
}, 100)"""
# A slow request must hold up neither another visitor nor this one's next.
_on = partial(gr.on, concurrency_limit=None, trigger_mode="multiple", show_progress="hidden")


class Demo:
    """Each visitor has at most one job on each tab: a new one stops the one before."""

    def __init__(self, classifier: Classifier, name: str, folder: Path) -> None:
        self.classifier, self.spec, self.folder = classifier, classifier.spec, folder
        self.jobs: dict[tuple[str | None, str], Job] = {}
        with gr.Blocks(title=f"{name} · fewprompt", analytics_enabled=False) as self.page:
            gr.HTML(view("introduction", self.spec, name))
            with gr.Tab("One text"), gr.Row():
                self._text_tab()
            with gr.Tab("A file"), gr.Row():
                self._file_tab()

    def _start(self, request: gr.Request, tab: str) -> Job:
        if earlier := self.jobs.get((request.session_hash, tab)):
            earlier.is_wanted = False
        self.jobs[request.session_hash, tab] = job = Job()
        return job

    def _text_tab(self) -> None:
        def classify(text: str, second: str, photo: str | None, request: gr.Request) -> Iterator[tuple[object, ...]]:
            job = self._start(request, "text")
            try:
                for shown in answer_text(self.classifier, job, text or "", second or "", photo):
                    yield shown if job.is_wanted else (gr.skip(), gr.skip())
            except (Cancelled, FewPromptError) as error:
                yield (view("notice", plain_message(error, photo)), "") if job.is_wanted else (gr.skip(), gr.skip())

        spec = self.spec
        with gr.Column():
            text = gr.Textbox(label="Text", placeholder="Type or paste a text", lines=4, max_lines=12)
            hint = f"What to judge. Leave it empty {'to find them' if spec.finds_aspects else 'for the whole text'}."
            form = {"label": "Second text", "lines": 2} if spec.reads_pairs else {"label": "Aspect", "info": hint}
            second = gr.Textbox(visible=spec.reads_pairs or spec.reads_aspects, **form)
            has_photos = "image" in spec.roles
            photo = gr.Image(label="Photo", type="filepath", sources=["upload"], height=160, visible=has_photos)
            # Gradio would open a broken photo itself, and fail with no message.
            photo.preprocess = lambda upload: upload.path if upload else None  # type: ignore[method-assign, assignment]
            button = gr.Button("Classify", variant="primary")
        with gr.Column():
            answer = gr.HTML(view("empty", "The answer and its reasons appear here."), elem_id="answer")
            reasons = gr.HTML(elem_id="reasons")
        inputs = [text, second, photo]
        _on([button.click, text.submit, second.submit], classify, inputs, [answer, reasons], js=ASK)
        gr.on([text.change, second.change, photo.change], None, inputs, js=COMPARE)
        answer.change(None, js=REVEAL)

    def _file_tab(self) -> None:
        spec, nothing = self.spec, view("empty", "The file's first rows, and then its summary, appear here.")
        with gr.Column():
            upload = gr.File(label="A CSV, Excel, JSON or Parquet file", height=150, elem_id="upload")
            sheet = gr.Dropdown(label="Sheet", visible=False)
            header = gr.Checkbox(True, label="The first row names the columns", visible=False)
            texts = gr.Dropdown(label="Text column", multiselect=True, visible=False)
            second = gr.Dropdown(label="Second text column" if spec.reads_pairs else "Aspect column", visible=False)
            start = gr.Button("Classify the file", variant="primary", interactive=False)
            cancel = gr.Button("Cancel", visible=False)
        with gr.Column():
            result = gr.HTML(nothing, elem_id="result")
            download = gr.DownloadButton("Download each row with its answer", visible=False, elem_id="download")

        def state(html: str, output: Path | None = None, is_busy: bool = False) -> dict[object, object]:
            link = gr.update(value=output and str(output), visible=bool(output))
            return {
                result: html,
                download: link,
                start: gr.update(visible=not is_busy),
                cancel: gr.update(visible=is_busy),
            }

        def inspect(file: str | None, name: str | None, has_header: bool, request: gr.Request) -> dict[object, object]:
            self._start(request, "file")
            table, chosen, shown = None, Choices(name, has_header), nothing
            try:
                if file:
                    table, chosen = inspect_file(spec, file, chosen)
                    first_rows = [map(row.get, table.columns) for _, row in islice(table.rows(), 4)]
                    shown = view("preview", table, first_rows)
            except FewPromptError as error:
                shown = view("notice", plain_message(error, file))
            columns = table.columns if table else []
            none = [("None: find the aspects" if spec.finds_aspects else "None: judge each whole text", NO_COLUMN)]
            has_second = bool(table) and (spec.reads_pairs or spec.reads_aspects)
            return state(shown) | {
                header: gr.update(value=has_header, visible=bool(table.headings if table else file)),
                texts: gr.update(choices=columns, value=chosen.texts, visible=bool(table)),
                second: gr.update(choices=columns + none * spec.reads_aspects, value=chosen.second, visible=has_second),
                start: gr.update(visible=True, interactive=bool(table)),
            }

        def receive(file: str | None, request: gr.Request) -> dict[object, object]:
            names = sheet_names(Path(file)) if file else []
            first = names[0] if names else None
            sheets = gr.update(choices=names, value=first, visible=len(names) > 1)
            return inspect(file, first, True, request) | {sheet: sheets}

        def classify_file(request: gr.Request, file: str, *choices: object) -> Iterator[object]:
            job = self._start(request, "file")
            try:
                for html, output in answer_file(self.classifier, job, file, Choices._make(choices), self.folder):
                    yield state(html, output, is_busy=not output) if job.is_wanted else gr.skip()
            except (Cancelled, FewPromptError) as error:
                yield state(view("notice", plain_message(error, file))) if job.is_wanted else gr.skip()

        def stop(request: gr.Request) -> dict[object, object]:
            self._start(request, "file")
            return state(view("empty", "Cancelled. No answers were kept."))

        outputs = [sheet, header, texts, second, start, cancel, result, download]
        _on(upload.change, receive, upload, outputs)
        _on([sheet.input, header.input], inspect, [upload, sheet, header], outputs)
        _on(start.click, classify_file, [upload, sheet, header, texts, second], outputs)
        _on(cancel.click, stop, None, outputs)


def serve(classifier: Classifier, name: str, port: int) -> None:
    """Runs until it is stopped, and then deletes all that was uploaded."""
    with stopping_on_signals(), tempfile.TemporaryDirectory(prefix="fewprompt-demo-") as uploads:
        os.environ.update(GRADIO_TEMP_DIR=uploads, GRADIO_ANALYTICS_ENABLED="False")
        demo = Demo(classifier, name, Path(uploads))
        launch(demo.page, port)
        print(f"http://{LOOPBACK}:{port}", flush=True)
        demo.page.block_thread()
        for job in demo.jobs.values():
            job.is_wanted = False


def launch(page: gr.Blocks, port: int) -> None:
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
            css_paths=Path(__file__).parent / "assets" / "demo.css",
            theme=THEME,
        )
    except OSError as error:
        raise FewPromptError(f"Port {port} is in use; choose another with --port.") from error
