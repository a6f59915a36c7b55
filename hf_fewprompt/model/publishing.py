"""Uploads a complete model to the Hub in one commit. `upload_folder` would split a commit that fails."""

import contextlib
import inspect
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

from huggingface_hub import CommitInfo, CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError

from .card_edits import next_card, read_card, save_card, stamped
from .errors import FewPromptError, first_line
from .safe_folder import CARD, files_in, replaced_files


@contextlib.contextmanager
def _hub(repo_id: str, token: str | bool | None) -> Iterator[HfApi]:
    if token is False or not (isinstance(token, str) or get_token()):
        raise FewPromptError("There is no Hub token: run `hf auth login`, or set HF_TOKEN.")
    try:
        yield HfApi(token=token)
    except FewPromptError:
        raise
    except HfHubHTTPError as error:
        status, reason = error.response.status_code, error.server_message or first_line(error)
        raise FewPromptError(f"The Hub refused the upload to {repo_id!r} ({status}): {reason}") from error
    except Exception as error:  # The client's transport errors share no base class across its versions.
        raise FewPromptError(f"The upload to {repo_id!r} failed: {first_line(error)}") from error


def open_repository(repo_id: str, private: bool | None, token: str | bool | None) -> str:
    """Makes the repository if need be, and returns its full name. The Hub applies `private` to a new one only."""
    with _hub(repo_id, token) as api:
        repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
        is_private = private is not None and api.model_info(repo_id).private
    if private and not is_private:
        raise FewPromptError(f"{repo_id!r} is public, so nothing was uploaded. Make it private, or use another name.")
    if is_private and not private:
        warnings.warn(f"{repo_id!r} exists and stays private, despite private=False.", stacklevel=2)
    return repo_id


def refuse_public_destination() -> None:
    """Stops a private push by the stock `Trainer` or a stock pipeline, if its repository exists and is public.

    They save the model just before they upload, and tell it nothing, so their arguments are read from the stack.
    """
    frame = inspect.currentframe()
    while frame and (frame := frame.f_back):
        method, given = frame.f_code.co_name, frame.f_locals
        if method in ("push_to_hub", "save_model") and frame.f_globals["__name__"].startswith("transformers."):
            settings = getattr(given.get("self"), "args", None)  # A pipeline has none.
            private = given.get("private")
            private = getattr(settings, "hub_private_repo", None) if private is None else private
            repo_id = given.get("repo_id") or getattr(given.get("self"), "hub_model_id", None)
            if private and repo_id and (method == "push_to_hub" or getattr(settings, "push_to_hub", False)):
                open_repository(repo_id, True, given.get("token") or getattr(settings, "hub_token", None))


def _additions(folder: Path, prefix: str = "") -> list[CommitOperationAdd]:
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    return [CommitOperationAdd(prefix + file.relative_to(folder).as_posix(), file) for file in files]


def upload_subfolder(
    folder: str, repo_id: str, name: str, commit_message: str, token: str | bool | None, revision: str | None
) -> CommitInfo:
    with _hub(repo_id, token) as api:
        additions = _additions(Path(folder), f"{name}/")
        return api.create_commit(repo_id, additions, commit_message=commit_message, revision=revision)


def publish(
    write_files: Callable[[Path, str], object],
    repo_id: str,
    commit_message: str | None = None,
    private: bool | None = None,
    token: str | bool | None = None,
    revision: str | None = None,
    create_pr: bool = False,
    commit_description: str | None = None,
    card_metadata: Mapping[str, object] | None = None,
) -> CommitInfo:
    """Uploads what `write_files(folder, repo_id)` writes, and deletes what is left of an earlier model of ours."""
    repo_id = open_repository(repo_id, private, token)
    # Saved afresh, so that nothing else in the user's folder can go up with it.
    with _hub(repo_id, token) as api, tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_files(folder, repo_id)
        if revision not in (None, "main") and not str(revision).startswith("refs/pr/"):
            api.create_branch(repo_id, branch=str(revision), exist_ok=True)
        parent = api.model_info(repo_id, revision=revision).sha
        names = set(api.list_repo_files(repo_id, revision=parent))
        download = partial(api.hf_hub_download, repo_id, revision=parent)
        card = read_card(folder / CARD) or stamped("A classifier made with hf_fewprompt.\n")
        save_card(next_card(card, read_card(download(CARD)) if CARD in names else "", card_metadata), folder)
        stale = sorted(replaced_files(folder, names, download, repo_id) - files_in(folder))
        return api.create_commit(
            repo_id,
            [*map(CommitOperationDelete, stale), *_additions(folder)],
            commit_message=commit_message or "Upload model",
            commit_description=commit_description,
            revision=revision,
            create_pr=create_pr,
            parent_commit=parent,  # A model that was pushed meanwhile would be mixed with this one.
        )
