"""Lets MkDocs build pages that are also read on GitHub, and fills in the commands' options."""

import argparse
import os
import re
from functools import partial
from pathlib import Path
from types import ModuleType

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

from hf_fewprompt.cli.main import COMMANDS

DOCS = Path(__file__).resolve().parent
ROOT_PAGES = {"index.md": DOCS.parent / "README.md", "changelog.md": DOCS.parent / "CHANGELOG.md"}
LINK = re.compile(r"\[([^\[\]]*)\]\((?!http|#)([^)#]+)(#[^)]*)?\)")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for name, source in ROOT_PAGES.items():
        files.append(File.generated(config, name, abs_src_path=str(source)))
    return files


def on_page_markdown(markdown: str, page: Page, **unused: object) -> str:
    """The site lacks the repository's other files, so a link to one becomes a note of its path."""
    folder = ROOT_PAGES.get(page.file.src_uri, DOCS / page.file.src_uri).parent
    names = {source: name for name, source in ROOT_PAGES.items()}

    def relink(link: re.Match[str]) -> str:
        text, target = link[1], (folder / link[2]).resolve()
        if target in names or target.is_relative_to(DOCS) or not target.exists():
            return f"[{text}]({names.get(target) or Path(os.path.relpath(target, DOCS)).as_posix()}{link[3] or ''})"
        return f'<abbr title="{target.relative_to(DOCS.parent).as_posix()} in the repository">{text}</abbr>'

    return LINK.sub(relink, markdown).replace("<!-- options -->", "\n\n".join(map(options_of, COMMANDS)))


def options_of(command: ModuleType) -> str:
    name = command.__name__.rpartition(".")[2]
    parser = argparse.ArgumentParser(
        f"fewprompt {name}", add_help=False, formatter_class=partial(argparse.HelpFormatter, width=100)
    )
    command.add_arguments(parser)
    return f"## {name}\n\n{command.__doc__}\n\n```text\n{parser.format_help()}```"
