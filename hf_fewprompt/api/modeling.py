"""The classes as installed. They add to a checkpoint's own code what only this package can do."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from tokenizers import Tokenizer
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from ..data.frames import read_rows
from ..hub.card import write_card
from ..hub.locating import resolve_checkpoint
from ..hub.migration import migrate_tensors, migrated_config
from ..inference.kernel_caches import limit_kernel_caches
from ..model import configuration_fewprompt as configuration
from ..model import processing_fewprompt as processing
from ..model.backbones import BACKBONES, HUB_OPTIONS, SHARED_HUB_OPTIONS, Options, load_sentence_tokenizer, pick
from ..model.errors import FewPromptError, listed
from ..model.modeling_fewprompt import TorchScorer
from ..model.predictor import Answer
from ..model.rows import Rows
from ..model.task_spec import Effort
from .adapters import ModelWithAdapters
from .building import describe_backbones, describe_task
from .label_vectors import STARTS, start_from_words
from .prompt_inspection import nearest_tokens, shown_prompt
from .tokenization import add_characters_of, load_tokenizer, with_cleaning


class FewPromptConfig(configuration.FewPromptConfig):
    """Configuration of a `FewPromptModel`. `FewPromptModel.from_backbone` and `fit` fill it in.

    Attributes:
        max_length: The tokens in one window of a long text, prompt included.
        max_text_length: The most tokens of a text that are read.
        max_aspect_length: The most tokens of an aspect that are read.
        keep_quotes: Whether an e-mail's quoted replies, signature and disclaimer are read too.
        effort: `"low"` for the fastest reader, `"auto"` to stop as soon as a row is clear, or `"high"` for all.
        stop_margin: How far the answer must lead, in logits, for a row to skip the prompt reader; `None` stops no row.
        exit_layers: By reader, the layers after which a clear row may stop too, unless `stop_margin` is `None`.
        photo_reach: The most that a photo may move the scores; `None` is no limit, so every photo is read.
        novelty_threshold: The novelty score above which a row is out of scope; `None` flags no row.
        template: The prompt, such as `"{text} It was {mask}."`; `None` with no prompt reader.
        label_words: The words that each label's vector started from.
        label_map: What the labels mean, where their spelling does not say.
        sentence_pooling: How the sentence encoder's states become one vector.
        sentence_prefix: What the sentence encoder expects before a text.
        tuning: What trains: the `"prompt"` alone, `"lora"` too, or the `"full"` encoders.
        lora_rank: The rank of LoRA on every linear layer of the text encoders; 0 means none.
        lora_alpha: LoRA's scale, times its rank.
        rdrop_alpha: The weight of the R-Drop term; 0 trains with one pass.
        prompt_hidden_size: The width inside the adaptive layer and the hybrid encoder.
        adaptive_layers: The depth of the adaptive layer's encoder and decoder.
        adaptive_attention: How the adaptive layer's decoder attends to the text.
        adaptive_output: Whether it writes `"continuous"` vectors or `"vocabulary"` tokens.
        use_self_attention: Whether the hybrid encoder has scaled dot-product attention (SDPA).
        use_biaffine: Whether it has biaffine attention.
        attention_arrangement: `"serial"` (Biaffine-SDPA) or `"parallel"` (Biaffine+SDPA).
        biaffine_relations: The number of relation types.
        biaffine_dropout: The dropout on their inputs.
        image_bottleneck: The rank of the projection from image features to image tokens.
        image_dropout: The share of training rows whose photo is hidden at each step.
        image_probe: Whether a linear probe on the photo votes beside its image tokens.
        train_image_backbone: Whether the image backbone trains.
        mask_fusion: Predict from the `"sum"` of the masks' probabilities, or from the `"best"` mask, `best_mask`.

    Example:
        >>> from hf_fewprompt import FewPromptConfig
        >>> FewPromptConfig.from_pretrained("out/reviews", effort="high").labels
        ['negative', 'positive']
    """

    def __init__(self, **fields: object) -> None:
        fields.pop("custom_pipelines", None)  # `pipeline` would prefer the repository's code to the installed one.
        super().__init__(**migrated_config(fields))


class FewPromptProcessor(processing.FewPromptProcessor):
    __doc__ = processing.FewPromptProcessor.__doc__
    read_rows = staticmethod(read_rows)

    @classmethod
    def get_processor_dict(cls, pretrained_model_name_or_path: str | Path, **kwargs: Any) -> Any:  # type: ignore[override]
        fields, rest = super().get_processor_dict(pretrained_model_name_or_path, **kwargs)
        if "spec" not in fields:  # Before format 4, only the model's config said it all.
            config = FewPromptModel.read_config(str(pretrained_model_name_or_path), pick(kwargs, HUB_OPTIONS))
            fields = {"spec": config.spec.to_dict()}
        return fields, rest


class FewPromptModel(ModelWithAdapters):
    """A few-shot sequence classifier. Make one with `fit`, `from_backbone` or `from_pretrained`.

    Example:
        >>> from hf_fewprompt import FewPromptModel
        >>> model = FewPromptModel.from_pretrained("out/reviews")
        >>> model.predict_proba(["Battery died in a day.", "Worth every penny."]).shape
        (2, 2)
    """

    config_class = FewPromptConfig
    config: FewPromptConfig
    processor_class = FewPromptProcessor
    fit_reports: Any = None  # What `fit` measured on held-out rows.

    @classmethod
    def from_backbone(
        cls,
        backbone: str | Path,
        labels: Sequence[object],
        method: str = "auto",
        image_backbone: str | Path | None = None,
        dropout: float | None = None,
        revision: str | None = None,
        sentence_backbone: str | Path | None = None,
        **settings: Any,
    ) -> Self:
        """Makes a new model on published backbones, with no starter.

        Args:
            backbone: A masked LM's Hub id or folder, or a sentence encoder's for a model with that reader alone.
            labels: The label names, in the order of the logits.
            method: `auto`, `pet`, `p-tuning`, `aprd`, `pvlm` or `hybrid`.
            image_backbone: An image-text model for a photo reader, or a timm model for image tokens. `image=True`
                takes the method's usual one.
            dropout: The encoders' dropout; by default their own, or 0.01 if they have none.
            revision: The revision of `backbone` on the Hub.
            sentence_backbone: A sentence encoder, to read beside the masked LM.
            **settings: `aspect=True` or `pair=True` for the method's template with an aspect or a second text, any
                `FewPromptConfig` field, and Hub options such as `token`.

        Returns:
            A model that classifies zero-shot, and is ready to train.
        """
        hub_options = {name: settings.pop(name) for name in SHARED_HUB_OPTIONS if name in settings}
        attention = settings.pop("attn_implementation", None)
        names = backbone, sentence_backbone, image_backbone
        settings = describe_backbones(*names, revision, method, dropout, settings, hub_options)
        tokenizer = load_tokenizer(settings.get("backbone") or settings["sentence_backbone"], **hub_options)
        config = cls.config_class(**describe_task(tokenizer, labels, method, **settings))
        for part in config.encoder_configs:
            part._attn_implementation = attention
        return cls.assemble(config, tokenizer, hub_options=hub_options)

    @classmethod
    def assemble(
        cls,
        config: configuration.FewPromptConfig,
        tokenizer: PreTrainedTokenizerFast,
        sentence_tokenizer: Tokenizer | None = None,
        hub_options: Options | None = None,
        **backbones: PreTrainedModel | None,
    ) -> Self:
        """Puts fresh readers on backbones. Those that the config names are loaded, unless they are given."""
        hub_options = hub_options or {}
        for kind in BACKBONES:
            if getattr(config, kind.source_field) and backbones.get(kind.attribute) is None:
                backbones[kind.attribute] = kind.load(config, **hub_options)
        if config.sentence_backbone and sentence_tokenizer is None:
            sentence_tokenizer = load_sentence_tokenizer(config, **hub_options)
        model = cls(config, **backbones)
        model._adopt_tokenizers(tokenizer, sentence_tokenizer)
        model.published_checksums = model.backbone_checksums()
        for reader in model.readers.values():
            STARTS.get(type(reader), lambda *unused: None)(model, reader, hub_options)
        return model.eval()

    def _adopt_tokenizers(self, tokenizer: PreTrainedTokenizerFast, sentence_tokenizer: Tokenizer | None) -> None:
        tokenizer = with_cleaning(tokenizer)
        if sentence_tokenizer is not None and self.language_model is not None:
            self.config.token_ids = self.config.token_ids | add_characters_of(sentence_tokenizer, tokenizer)
        self.set_tokenizers(tokenizer, sentence_tokenizer)

    def set_label_words(self, label_words: Mapping[str, Sequence[str]]) -> None:
        """Restarts the prompt reader's vectors from these words. A label with none starts midway between the others."""
        self.config.label_words = {label: list(label_words.get(label, [])) for label in self.config.labels}
        start_from_words(self, self.prompt, {})

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | Path, *args: object, **kwargs: Any) -> Any:  # type: ignore[override]
        """Loads a checkpoint of any released format, from a folder, the Hub, or a starter's name.

        Args:
            pretrained_model_name_or_path: The folder, Hub id or name.
            *args: Refused, as there are none.
            **kwargs: Stock arguments, and config fields. `backbone`, `sentence_backbone` and `image_backbone` say where
                a light checkpoint's backbones have moved to.

        Returns:
            The model in evaluation mode, with its `processor`. A checkpoint that is not whole is refused.
        """
        name = pretrained_model_name_or_path
        return super().from_pretrained(name and resolve_checkpoint(name), *args, **kwargs)

    @classmethod
    def read_weights(cls, location: str, config: configuration.FewPromptConfig, options: Options) -> dict[str, Tensor]:
        migrate_tensors(state := super().read_weights(location, config, options))
        return state

    def load_state_dict(self, state_dict: Mapping[str, Tensor], strict: bool = True, assign: bool = False) -> Any:
        migrate_tensors(state := dict(state_dict))  # Trainer resumes from the tensors alone.
        return super().load_state_dict(state, strict, assign)

    def load_tokenizers(self, location: str, options: Options) -> None:
        super().load_tokenizers(location, options)
        if self.processor is None and self.config.backbone:  # A starter has none of its own.
            tokenizer = load_tokenizer(self.config.backbone, **pick(options, SHARED_HUB_OPTIONS))
            self._adopt_tokenizers(tokenizer, self.sentence_model and self.read_sentence_tokenizer(location, options))

    def scorer(self, precision: str = "auto") -> TorchScorer:
        limit_kernel_caches()
        return super().scorer(precision)

    def generated_card(self, config: configuration.FewPromptConfig, model_id: str) -> str:
        return write_card(config, list(self.readers), model_id)

    def predict(  # type: ignore[override]
        self,
        texts: object,
        aspects: object = None,
        images: object = None,
        none_label: object = None,
        explain: bool = False,
        checked: object = None,
        min_accuracy: float | None = None,
        *,
        text_pairs: object = None,
        batch_size: int | None = None,
        precision: str = "auto",
        effort: Effort | None = None,
    ) -> list[Any]:
        """Classifies rows. A model that finds aspects answers as `find_aspects` does, unless it is given them.

        Args:
            texts: Strings; or a Dataset, DataFrame, list of dicts or one row, with columns named as for the commands.
            aspects: An aspect for each text.
            images: A path, PIL image or `None` for each text. One that cannot be read is left out, with a warning.
            none_label: The answer for a row that is out of scope, in place of a warning.
            explain: Whether to add the words that counted most.
            checked: Random rows with their true labels, for `min_accuracy`.
            min_accuracy: Adds "review", such that the other rows are this accurate.
            text_pairs: The second text of each pair.
            batch_size: The most rows in a batch. By default, as many as suit the device and their length.
            precision: `"fp32"`, `"bf16"`, or `"auto"` for bf16 where the hardware has it.
            effort: `"low"` for the fastest reader, `"auto"` to stop once a row is clear, `"high"` for every reader.

        Returns:
            For each row its label, spelled as in training, or a list of them; `None` for a blank text. With `explain`
            or `min_accuracy`, each answer is a dict, as from `Classifier.classify`.
        """
        rows = self.read_rows(texts, aspects, images, text_pairs)
        if not explain and checked is None and min_accuracy is None:
            return super().predict(
                rows, none_label=none_label, batch_size=batch_size, precision=precision, effort=effort
            )
        from ..inference.classifier import Classifier  # Late, because it needs SciPy.

        asked: Any = {"none_label": none_label, "explain": explain, "checked": checked, "min_accuracy": min_accuracy}
        return Classifier(self.scorer(precision), effort, batch_size).classify(rows, **asked)

    def explain(
        self, texts: object, aspects: object = None, images: object = None, **options: Any
    ) -> Answer | list[Answer]:
        """Each row's answer, with the words that counted most (`reasons`) and how much each of the `readers` did.

        One text gives one dict, and several give a list. The arguments are `predict`'s.
        """
        rows = self.read_rows(texts, aspects, images, options.pop("text_pairs", None))
        if self.config.spec.finds_aspects and rows.aspects is None:
            rows = rows._replace(aspects=[None] * len(rows.texts))
        answers = self.predict(rows, explain=True, **options)
        return answers[0] if isinstance(texts, str) else answers

    def _one_row(self, text: str, aspect: str | None, image: object) -> Rows:
        if len((rows := read_rows(self.config.spec, text, aspect, image)).texts) != 1:
            raise FewPromptError(f"A prompt is shown for one row, and there are {len(rows.texts)}.")
        return rows

    def nearest_tokens(
        self, text: str, aspect: str | None = None, image: object = None, slot: str = "adaptive", count: int = 3
    ) -> list[list[str]]:
        """For each vector that `slot` holds for this input, the `count` tokens with the closest embeddings."""
        return nearest_tokens(self, self._one_row(text, aspect, image), slot, count)

    def show_prompt(self, text: str, aspect: str | None = None, image: object = None, plain: bool = False) -> str:
        """The filled template as the LM reads it, for the start of a long text.

        A learned vector shows as `⟨slot: nearest tokens⟩`. With `plain` it is named in words, the mask is a blank, and
        the other special tokens are left out.
        """
        return shown_prompt(self, self._one_row(text, aspect, image), plain)

    def __getstate__(self) -> dict[str, Any]:
        """transformers gathers hidden states with hooks that cannot be pickled, and adds them again when needed."""
        for module in self.modules():
            vars(module).pop("_output_capturing_hooks_installed", None)
            for key in [key for key, hook in module._forward_hooks.items() if "output_capturing_hook" in repr(hook)]:
                del module._forward_hooks[key]
        return super().__getstate__()

    def __repr__(self) -> str:
        config, spec = self.config, self.config.spec
        sources = {name: getattr(config, reader.backbone.source_field) for name, reader in self.readers.items()}
        trained = sum(parameter.numel() for parameter in self.parameters() if parameter.requires_grad)
        facts = {
            "labels": listed(config.labels, 8) + ", any number for a row" * config.is_multi_label,
            "reads": ", ".join(spec.roles),
            "finds": "aspects" * spec.finds_aspects,
            "readers": ", ".join(f"{name} ({source['name']})" if source else name for name, source in sources.items()),
            "template": config.template and repr(config.template),
            "parameters": f"{self.num_parameters():,}, of which {trained:,} train ({config.tuning})",
        }
        return "\n".join(["FewPromptModel(", *(f"  {name}: {fact}" for name, fact in facts.items() if fact), ")"])
