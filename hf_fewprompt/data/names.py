"""The names by which columns are known."""

from collections import Counter
from collections.abc import Collection, Iterable

from ..model.cleaning import is_blank
from ..model.rows import fold

ROLES = ("text", "label", "aspect", "image", "text_pair")
USUAL_NAMES = {
    "text": "sentence review content comment tweet post message body document feedback review_text review_body "
    "comment_text tweet_text sentence1 text1 text_a question1 premise 文本 评论 内容 句子",
    "label": "labels sentiment class category polarity emotion topic intent target 标签 情感 类别",
    "aspect": "aspect_term 方面",
    "image": "photo picture img image_path image_file photo_path file_name 图片",
    "text_pair": "sentence2 text2 text_b question2 hypothesis",
}
TITLE_NAMES = ("title", "subject", "headline", "subject_line", "review_title", "review_headline", "标题")
ID_NAMES = ("id", "index", "idx")


def usual_names(*roles: str) -> set[str]:
    return {name for role in roles for name in (role, *USUAL_NAMES[role].split())}


def unique_names(header: Iterable[object]) -> list[str]:
    """A blank name becomes "column 3", and a repeated one "text.1", as in pandas."""
    names: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for position, cell in enumerate(header, 1):
        name = base = f"column {position}" if is_blank(cell) else str(cell).replace("\ufeff", "")
        while name in names:
            repeats[base] += 1
            name = f"{base}.{repeats[base]}"
        names[name] = None
    return list(names)


def columns_for(role: str, columns: Collection[str], remembered: str | None = None) -> list[str]:
    """The columns with the best claim to a role: the name used in training, the role's own, or a usual one."""
    for names in ([fold(remembered)] if remembered else [], [role], USUAL_NAMES[role].split()):
        matches = [column for column in columns if fold(column) in names]
        if matches:
            return matches + [name for name in columns if name.endswith(".1") and name[:-2] in matches]
    return []
