"""Tells English and Chinese, which have their own backbones and prompts, from all other languages."""

import re
from collections.abc import Iterable

OTHER = "multilingual"
_ENGLISH = """the and of to is it this that was for with not my you but are have very i on at be they he she we from
will would has had been were what how so just can do does did an by or if your our his her their all about out up"""
# Common words of other languages in the Latin alphabet, none of them a common word in English.
_FOREIGN = """el la los las que es muy una pero por para con del se lo y un le les des est et pas je très une du ce
pour avec mais der das und ist nicht ich sehr ein eine mit zu auf aber il che di è non molto ma não muito um uma com
foi de en het een niet ik van zijn maar heel och är inte att det jag og er ikke jeg på ja ei oli nie jest się na bardzo
bir ve bu çok yang dan tidak ini sangat saya ang ng sa mga ya wa kwa ni sana și nu foarte az nem és không là và"""


def detect_language(texts: Iterable[str]) -> str:
    """Returns "en", "zh" or "multilingual"."""
    text = re.sub(r"https?://\S+|[@#]\w+", " ", " ".join(text[:500] for text in texts).casefold())
    chinese = len(re.findall("[\u4e00-\u9fff]", text))
    words = re.findall(r"[^\W\d_\u4e00-\u9fff]+", text)
    unusual = sum(not word.isascii() for word in words)
    if chinese > len(words):
        kana = len(re.findall("[\u3040-\u30ff]", text))
        return "zh" if kana < 0.05 * chinese else OTHER
    english, foreign = (sum(map(set(common.split()).__contains__, words)) for common in (_ENGLISH, _FOREIGN))
    return "en" if foreign <= english / 2 and unusual + chinese / 2 <= 0.1 * len(words) + english / 2 else OTHER
