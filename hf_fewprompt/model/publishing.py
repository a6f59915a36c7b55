"""Uploads a complete checkpoint to the Hub in one commit."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError, RemoteEntryNotFoundError

from .backbones import is_local
from .card import CARD, is_edited
from .errors import FewPromptError, first_line
from .saving import can_be_light


def check_publishable(model: Any) -> None:
    if can_be_light(model) and (is_local(model.config.backbone) or is_local(model.config.image_backbone)):
        raise FewPromptError(
            "This light checkpoint's backbone is a local folder, which others cannot download. "
            "Push it with --merge (in Python, merge=True) to publish a full checkpoint."
        )


def publish(
    write_files: Callable[[Path, str], object],
    repo_id: str,
    commit_message: str | None = None,
    private: bool | None = None,
    token: str | bool | None = None,
    revision: str | None = None,
    create_pr: bool = False,
) -> Any:
    """Uploads what `write_files(folder, repo_id)` writes. A generated card never replaces an edited one."""
    if token is False or not (isinstance(token, str) or get_token()):
        raise FewPromptError("There is no Hub token: run `hf auth login`, or set HF_TOKEN.")
    api = HfApi(token=token)
    # Saved afresh, so that nothing else in the user's folder can go up with it.
    with tempfile.TemporaryDirectory() as folder:
        try:
            repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
            if revision and not revision.startswith("refs/pr/") and not create_pr:
                api.create_branch(repo_id, branch=revision, exist_ok=True)
            write_files(Path(folder), repo_id)
            card = Path(folder, CARD)
            keeps_card = card.exists() and not is_edited(card.read_bytes()) and _has_edited_card(api, repo_id, revision)
            return api.upload_folder(
                repo_id=repo_id,
                folder_path=folder,
                commit_message=commit_message or "Upload model",
                revision=revision,
                create_pr=create_pr,
                ignore_patterns=[CARD] if keeps_card else None,
            )
        except HfHubHTTPError as error:
            reason = error.server_message or first_line(error)
            raise FewPromptError(
                f"The Hub refused the upload to {repo_id!r} ({error.response.status_code}): {reason}"
            ) from error
        except Exception as error:  # The client's transport errors share no base class across its versions.
            raise FewPromptError(f"The upload to {repo_id!r} failed: {first_line(error)}") from error


def _has_edited_card(api: HfApi, repo_id: str, revision: str | None) -> bool:
    try:
        return is_edited(Path(api.hf_hub_download(repo_id, CARD, revision=revision)).read_bytes())
    except RemoteEntryNotFoundError:
        return False
