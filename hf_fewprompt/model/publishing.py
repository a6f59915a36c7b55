"""Uploads a complete checkpoint to the Hub in one commit."""

import contextlib
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import CommitInfo, HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError

from .backbones import is_local
from .card_edits import CARD, next_card, read_card, save_card, stamped
from .configuration_fewprompt import BACKBONE_FIELDS
from .errors import FewPromptError, first_line
from .own_files import files_in, own_files, refuse_to_replace_code
from .saving import can_be_light


def check_publishable(model: Any) -> None:
    if can_be_light(model) and any(is_local(getattr(model.config, field)) for field in BACKBONE_FIELDS):
        raise FewPromptError(
            "This light checkpoint's backbone is a local folder, which others cannot download. "
            "Push it with --merge (in Python, merge=True) to publish a full checkpoint."
        )


@contextlib.contextmanager
def _hub(repo_id: str, token: str | bool | None) -> Iterator[HfApi]:
    """A client whose failures are one line."""
    if token is False or not (isinstance(token, str) or get_token()):
        raise FewPromptError("There is no Hub token: run `hf auth login`, or set HF_TOKEN.")
    try:
        yield HfApi(token=token)
    except FewPromptError:
        raise
    except HfHubHTTPError as error:
        reason = error.server_message or first_line(error)
        raise FewPromptError(
            f"The Hub refused the upload to {repo_id!r} ({error.response.status_code}): {reason}"
        ) from error
    except Exception as error:  # The client's transport errors share no base class across its versions.
        raise FewPromptError(f"The upload to {repo_id!r} failed: {first_line(error)}") from error


def open_repository(repo_id: str, private: bool | None, token: str | bool | None) -> str:
    """Makes the repository if need be, and returns its full name. The Hub applies `private` to a new one only."""
    with _hub(repo_id, token) as api:
        repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
        is_private = private is not None and api.model_info(repo_id).private
    if private and not is_private:
        raise FewPromptError(
            f"{repo_id!r} exists and is public, so nothing was uploaded. "
            "Make it private in its settings on the Hub, or choose another name."
        )
    if is_private and not private:
        warnings.warn(f"{repo_id!r} exists and stays private, despite private=False.", stacklevel=2)
    return repo_id


def upload_subfolder(
    folder: str, repo_id: str, name: str, commit_message: str, token: str | bool | None, revision: str | None
) -> CommitInfo:
    """Uploads `folder` as it is, under `name`."""
    with _hub(repo_id, token) as api:
        return api.upload_folder(
            repo_id=repo_id, folder_path=folder, path_in_repo=name, commit_message=commit_message, revision=revision
        )


def publish(
    write_files: Callable[[Path, str], object],
    repo_id: str,
    commit_message: str | None = None,
    private: bool | None = None,
    token: str | bool | None = None,
    revision: str | None = None,
    create_pr: bool = False,
    commit_description: str | None = None,
    card_metadata: Mapping[str, Any] | None = None,
) -> CommitInfo:
    """Uploads what `write_files(folder, repo_id)` writes, and deletes what is left of an earlier model of ours."""
    repo_id = open_repository(repo_id, private, token)
    # Saved afresh, so that nothing else in the user's folder can go up with it.
    with _hub(repo_id, token) as api, tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_files(folder, repo_id)
        if revision not in (None, "main") and not str(revision).startswith("refs/pr/"):
            api.create_branch(repo_id, branch=str(revision), exist_ok=True)
        names = api.list_repo_files(repo_id, revision=revision)
        download = partial(api.hf_hub_download, repo_id, revision=revision)
        ours, written = own_files(names, download), files_in(folder)
        refuse_to_replace_code(written, set(names) - ours, repo_id)
        card = read_card(folder / CARD) or stamped("A classifier made with hf_fewprompt.\n")
        save_card(next_card(card, read_card(download(CARD)) if CARD in names else "", card_metadata), folder)
        return api.upload_folder(
            repo_id=repo_id,
            folder_path=folder,
            commit_message=commit_message or "Upload model",
            commit_description=commit_description,
            revision=revision,
            create_pr=create_pr,
            delete_patterns=sorted(ours - written) or None,
        )
