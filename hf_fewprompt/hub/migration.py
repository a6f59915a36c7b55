"""Brings what formats 1 to 3 saved up to date. Its values are those releases' own, and must never change."""

import re
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from ..model.problem import MULTI_LABEL, SINGLE_LABEL
from ..model.task_spec import FORMAT_VERSION, Rules, TaskSpec, check_format
from ..tasks.labels import plain_name, unaccented

if TYPE_CHECKING:
    from torch import Tensor

_RULES: dict[str, Any] = {
    "cleaning": 1,
    "window_overlap": 1 / 8,
    "plain_lean": 0.0,
    "lean_power": 4.0,
    "sharpness": 4.0,
    "novelty_depths": [0.5, 1.0],
    "novelty_wording_depth": None,
    "novelty_rank": 64,
    "catch_all_slope": 3.0,
    "finder_max_tokens": 12,
    "finder_min_probability": 0.3,
    "finder_context": 400,
}
_ADDED_FIELDS = {
    "sentence_prefix": "",
    "sentence_aspects": False,
    "sentence_pairs": False,
    "max_text_length": 8192,
    "finder_layers": [],
    "finder_is_stale": False,
    "novelty_groups": 0,
    "keep_quotes": True,
}
_NEUTRAL = unaccented(
    "neutral|neu|neut|mixed|ok|okay|average|中性|中立|中评|一般|中|中評|neutro|neutra|neutre|moyen|mittel|neutrale|"
    "neutraal|neutralt|nøytral|neutralny|neutralna|neutralne|neutrální|нейтральный|нейтральная|нейтрально|нейтральний|"
    "nötr|tarafsız|netral|trung tính|trung lập|محايد|محايدة|तटस्थ|ニュートラル|普通|중립|중립적|보통|"
    "3 ?(?:stars?|星|estrellas?|estrelas?|etoiles?|stell[ae]|sterne?|sterren|звезда|звезды|звезд)"
)
_CATCH_ALL = (
    "other|others|none|none of these|none of the above|misc|miscellaneous|out of scope|oos|off topic|"
    "其他|其它|otro|otros|outro|outros|autre|autres|altro|sonstiges|andere|другое|прочее|その他|기타|أخرى"
)
# Format 1 kept the calibration inside the verbalizer. Its offset came from the mix of labels.
_RENAMED_TENSORS = {"prompt.verbalizer.scale": "calibration.scale", "prompt.verbalizer.offset": "calibration.log_prior"}


def _first(pattern: str, names: Sequence[str]) -> int | None:
    return next((index for index, name in enumerate(names) if re.fullmatch(pattern, name)), None)


def _image_settings(vision_config: Mapping[str, Any], version: int) -> dict[str, Any]:
    if "image_settings" in vision_config:
        return dict(vision_config["image_settings"])
    pretrained = vision_config["pretrained_cfg"]
    return {
        "size": list(pretrained["input_size"][1:]),
        "crop_pct": pretrained.get("crop_pct") or 0.875,
        "crop_mode": (version > 1 and pretrained.get("crop_mode")) or "center",
        "interpolation": pretrained.get("interpolation", "bicubic"),
        "mean": list(pretrained["mean"]),
        "std": list(pretrained["std"]),
    }


def migrated_config(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a config.json of any format, as today's format has them."""
    check_format(version := fields.get("format_version", FORMAT_VERSION))
    if version == FORMAT_VERSION:
        return dict(fields)
    labels = [label for _, label in sorted(fields["id2label"].items(), key=lambda entry: int(entry[0]))]
    names = [plain_name(fields["label_map"].get(label, label)) for label in labels]
    neutral = _first(_NEUTRAL, [unaccented(name).removesuffix(" sentiment") for name in names])
    catch_all, vision_config = _first(_CATCH_ALL, names), fields.get("vision_config")
    image = _image_settings(vision_config, version) if vision_config else None
    rules = Rules(**_RULES, background=catch_all if neutral is None else neutral, catch_all=catch_all, image=image)
    return {**_ADDED_FIELDS, **fields, "rules": asdict(rules), "format_version": FORMAT_VERSION}


def migrated_spec(fields: Mapping[str, Any], token_ids: Mapping[str, int]) -> TaskSpec:
    """From an export's or a student's fewprompt.json, and the "start", "sep" and "pad" ids of its tokenizer."""
    # Before format 3, the file did not say how long the template is.
    usual = int(fields["max_length"] * 7 / 8), 8192, (1, 16) if fields["reads_aspects"] else None, None
    room, limit, aspect_room, background = fields["windows"][2:] if fields.get("windows") else usual
    catch_all = fields["labels"].index(fields["catch_all"]) if fields.get("catch_all") else None
    image = fields["image_settings"] and {"crop_mode": "center", **fields["image_settings"]}
    reads = {"text": True, "aspect": fields["reads_aspects"], "text_pair": fields.get("reads_pairs"), "image": image}
    return TaskSpec(
        labels=tuple(fields["labels"]),
        problem=MULTI_LABEL if fields.get("is_multi_label") else SINGLE_LABEL,
        roles=tuple(role for role, is_read in reads.items() if is_read),
        rules=Rules(**_RULES, background=background, catch_all=catch_all, image=image),
        token_ids=dict(token_ids),
        room=room,
        limit=limit,
        aspect_room=aspect_room and tuple(aspect_room),
        keep_quotes=True,
        sentence_prefix=fields.get("sentence_prefix"),
        measures_novelty=fields.get("marks_unlike_rows", False) or catch_all is not None,
        has_seen_examples=fields.get("has_seen_examples", True),
        **{name: fields[name] for name in ("label_type", "label_map", "columns", "language")},
    )


def migrate_tensors(state: MutableMapping[str, "Tensor"]) -> None:
    """Renames and completes an earlier format's state dict, in place. Today's stays as it is."""
    if _RENAMED_TENSORS.keys() <= state.keys():
        state.update({new: state.pop(old) for old, new in _RENAMED_TENSORS.items()})
        state["calibration.bias"] = 0 * state["calibration.log_prior"]
