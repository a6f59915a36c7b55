"""`from_pretrained`, `save_pretrained` and `push_to_hub`, for light and full checkpoints."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from huggingface_hub import CommitInfo
from safetensors import SafetensorError
from torch import Tensor

from .backbones import (
    HUB_OPTIONS,
    online_or_cached,
    pick,
    quiet_transformers,
)
from .building import build_processor, build_retokenizer
from .card_edits import is_edited, joined, users_metadata
from .configuration_fewprompt import FewPromptConfig
from .errors import FewPromptError, first_line, not_cached, refuse_arguments
from .loading import (
    apply_arguments,
    checkpoint_card,
    checkpoint_sentence_tokenizer,
    checkpoint_tokenizer,
    load_light,
    refuse_keys,
    saved_format,
)
from .migration import ADDED_TENSORS, RENAMED_TENSORS
from .publishing import publish, refuse_public_destination
from .safe_folder import whole_model_in
from .saving import check_publishable, require_one_shard, write_checkpoint


class Checkpointing:
    # The installed package puts here a function that knows its starters by name.
    resolve_name: ClassVar[Callable[[str | Path], str]] = str

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        """Loads a light or a full checkpoint, with its processor. One that is not whole is refused.

        `backbone`, `sentence_backbone` and `image_backbone` say where a light checkpoint's backbones have moved to.
        """
        if args:
            raise FewPromptError("from_pretrained takes one positional argument: the checkpoint.")
        if pretrained_model_name_or_path is None:
            raise FewPromptError("from_pretrained needs a checkpoint's folder or Hub id, and takes no state_dict.")
        location = cls.resolve_name(pretrained_model_name_or_path)
        kwargs = online_or_cached(location, kwargs)
        config = kwargs.pop("config", None)
        if (whole := whole_model_in(Path(location))) != Path(location):
            location, config = str(whole), None
        wants_report = kwargs.pop("output_loading_info", False)
        if config is None or isinstance(config, str | Path):
            config = cls.read_config(str(config or location), kwargs)
        config = copy.deepcopy(config)
        kwargs = apply_arguments(config, kwargs)
        if config.checkpoint_kind == "light":
            model = load_light(cls, location, config, kwargs)
        else:
            options = {**kwargs, "output_loading_info": True, "ignore_mismatched_sizes": True, "use_safetensors": True}
            try:
                with quiet_transformers():
                    loaded: Any = super().from_pretrained(  # type: ignore[misc]
                        location, config=config, key_mapping=RENAMED_TENSORS, **options
                    )
            except SafetensorError as error:
                raise FewPromptError(f"The checkpoint {location!r} is damaged: {first_line(error)}") from error
            model, report = loaded
            misshapen = [entry[0] for entry in report["mismatched_keys"]]
            missing = set(report["missing_keys"])
            if missing == ADDED_TENSORS and saved_format(location, kwargs) == 1:
                model.calibration.bias.zero_()
                missing.clear()
            refuse_keys(location, missing=missing, misshapen=misshapen, unexpected=report["unexpected_keys"])
            model.freeze_untrained()
        tokenizer = checkpoint_tokenizer(location, config, kwargs)
        model.processor = None if tokenizer is None else build_processor(config, tokenizer)
        if model.sentence is not None and tokenizer is not None:
            model.retokenizer = build_retokenizer(
                config, tokenizer, checkpoint_sentence_tokenizer(location, config, kwargs)
            )
        card = checkpoint_card(location, kwargs)
        model.edited_card, model.card_metadata = card if is_edited(card) else None, users_metadata(card)
        model.config.name_or_path = model.name_or_path = str(pretrained_model_name_or_path)
        faults = ("missing_keys", "unexpected_keys", "mismatched_keys", "error_msgs")
        clean_report: dict[str, list[str]] = {fault: [] for fault in faults}
        return (model.eval(), clean_report) if wants_report else model.eval()

    @classmethod
    def read_config(cls, location: str, options: Mapping[str, Any] | None = None) -> FewPromptConfig:
        """A checkpoint's config as it was saved. Of `options`, it uses those for the Hub."""
        hub_options = online_or_cached(location, pick(options or {}, HUB_OPTIONS))
        try:
            fields, _ = FewPromptConfig.get_config_dict(location, **hub_options)
        except OSError as error:
            if hub_options.get("local_files_only") and not Path(location).exists():
                raise not_cached(location) from error
            raise
        if fields.get("model_type") != FewPromptConfig.model_type:
            raise FewPromptError(f"{location!r} is not an hf_fewprompt checkpoint.")
        return FewPromptConfig(**fields)

    def save_pretrained(
        self: Any,
        save_directory: str | Path,
        is_main_process: bool = True,
        state_dict: Mapping[str, Tensor] | None = None,
        push_to_hub: bool = False,
        max_shard_size: int | str | None = None,
        **kwargs: Any,
    ) -> None:
        """Writes weights, config, code, tokenizer, processor and card: light if the backbones are unchanged.

        With `push_to_hub`, `kwargs` are that method's arguments.
        """
        if kwargs.pop("safe_serialization", True) is False:
            raise FewPromptError("safe_serialization=False is not supported: a checkpoint holds no pickle.")
        for name in ("save_peft_format", "save_original_format"):
            kwargs.pop(name, None)  # There is one format, which meets either value.
        push_arguments = inspect.signature(self.push_to_hub).parameters
        if push_to_hub:
            refuse_arguments("save_pretrained", kwargs, push_arguments)
            refuse_arguments("save_pretrained with push_to_hub", {"state_dict": state_dict})
        else:
            refuse_arguments("save_pretrained without push_to_hub", kwargs, accepted=["token"])
        if is_main_process:
            require_one_shard(self, max_shard_size)
            write_checkpoint(self, Path(save_directory), state_dict=state_dict)
            if push_to_hub:
                self.push_to_hub(kwargs.pop("repo_id", None) or Path(save_directory).resolve().name, **kwargs)
            refuse_public_destination()

    def push_to_hub(
        self: Any,
        repo_id: str,
        commit_message: str | None = None,
        private: bool | None = None,
        token: str | bool | None = None,
        revision: str | None = None,
        create_pr: bool = False,
        merge: bool = False,
        commit_description: str | None = None,
        tags: Sequence[str] | None = None,
        max_shard_size: int | str | None = None,
        **unsupported: object,
    ) -> CommitInfo:
        """Publishes a complete repository in one commit. `merge` publishes it as a full checkpoint."""
        refuse_arguments("push_to_hub", unsupported)
        model = self
        if merge:
            frozen = {id(tensor): tensor for tensor in self.parameters()}
            model = copy.deepcopy(self, frozen).merge_and_unload()
            self.freeze_untrained()  # The copy shares this model's tensors, and has just unfrozen them.
        check_publishable(model)
        require_one_shard(model, max_shard_size)
        metadata = joined(self.card_metadata, {"tags": self.model_tags}, {"tags": tags})
        write_files = partial(write_checkpoint, model)
        return publish(
            write_files, repo_id, commit_message, private, token, revision, create_pr, commit_description, metadata
        )
