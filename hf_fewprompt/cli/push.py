"""Publish a model on the Hugging Face Hub."""

import argparse
import logging
import shutil
from pathlib import Path

from ..model.safe_folder import HANDLER, REQUIREMENTS, TEACHER, files_in, own_files
from .options import add_model

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("repo_id", metavar="REPO_ID", help="the repository, such as me/reviews; made if need be")
    parser.add_argument("--private", action="store_true", help="make a new repository private; refuse a public one")
    parser.add_argument("--merge", action="store_true", help="publish a full checkpoint, which needs no other download")


def run(arguments: argparse.Namespace) -> None:
    from ..hub.locating import locate_model

    located, private = locate_model(arguments.model), arguments.private or None

    from ..api.registration import FewPromptModel
    from ..exporting.standalone import add_code
    from ..model.card_edits import CARD
    from ..model.checkpoints import check_publishable
    from ..model.publishing import publish

    def copy_files(target: Path, repo_id: str) -> None:
        located.copy_to(target)
        if located.kind == "onnx":
            add_code(target)  # Afresh, like a checkpoint's.
            names = files_in(located.folder)
            for name in sorted(names & {HANDLER, REQUIREMENTS} - own_files(names, located.folder.joinpath)):
                logger.warning(f"Your own {name} is not uploaded. To publish it, use `hf upload`.")
        if (located.folder / CARD).exists():
            shutil.copyfile(located.folder / CARD, target / CARD)
        if (teacher := located.teacher) and teacher.kind == "fewprompt":
            model = FewPromptModel.from_pretrained(teacher.folder)
            if arguments.merge:
                shutil.rmtree(target / TEACHER)
                model.merge_and_unload().save_pretrained(target / "merged")
                (target / "merged").rename(target / TEACHER)
            check_publishable(model)

    if located.kind == "fewprompt":
        model = FewPromptModel.from_pretrained(located.folder)
        commit = model.push_to_hub(arguments.repo_id, private=private, merge=arguments.merge)
    else:
        commit = publish(copy_files, arguments.repo_id, private=private)
    print(commit.repo_url)
