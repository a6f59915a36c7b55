"""Texts that have nothing to do with any label. Examples seldom show what having no label looks like."""

import re

from datasets import Dataset

from ..data.examples import Example, as_dataset
from ..tasks.labels import catch_all_label, meaning_of
from .task import Task

_ENGLISH = """Nothing else.|I would rather not say.|N/A|Not applicable|I don't know.|No idea, sorry.|Not really.
None|That's all from me.|I can't think of anything.|No further remarks.|I'll skip this one.|Hard to tell.|See above.
-|asdf|Nothing comes to mind.|No feedback at this time.|I haven't thought about it.|Pass.|Hello there.
This is a test.|Are we still meeting on Thursday?|I'll ring you when I get home.|Please find the notes attached.
What time is it there?|Can you send me the address?|My sister is visiting next week.
We walked along the river after lunch.|See you tomorrow.|He closed the door and sat down.
The cat is asleep on the sofa.|It was cloudy for most of the morning.|Owls hunt mostly at night.
The valley lies between two ridges.|A triangle has three sides.|The bridge was built in 1890.|Copper conducts heat.
She was born in a small village.|Leaves turn brown in the autumn.|The committee meets twice a year.
Turn left at the second crossing.|The third chapter begins on page forty.|Tides rise and fall each day.
Who lived here before them?|The children were drawing at the table.|Most verbs take this ending.
Stir it and let it stand."""
_CHINESE = """没有了。|不想说。|无|不适用|不知道。|不清楚，抱歉。|没什么。|就这些。|想不起来了。|暂无其他意见。
这题跳过。|不好说。|同上。|没想过。|你好。|测试一下。|我们周四还见面吗？|我到家再给你打电话。|会议记录见附件。
那边现在几点？|能把地址发给我吗？|我姐姐下周过来。|午饭后我们沿着河边散步。|明天见。|他关上门坐了下来。
猫在沙发上睡觉。|上午一直是多云。|猫头鹰多在夜间捕食。|山谷位于两道山脊之间。|三角形有三条边。|这座桥建于1890年。
铜能导热。|她出生在一个小村庄。|树叶到了秋天会变黄。|委员会每年开两次会。|在第二个路口左转。|第三章从第四十页开始。
潮水每天涨落。|孩子们在桌边画画。"""
_TEXTS = {"zh": _CHINESE}
_NEGATED = re.compile(r"(?:(?:not|non|no|nicht|kein|keine|pas|não|не) ?(?:an? |de )?|不是|不|非|无)(.+)")


def background_rows(language: str) -> Dataset:
    """Other languages get the English ones, which a multilingual encoder places among their translations."""
    texts = _TEXTS.get(language, _ENGLISH).replace("\n", "|").split("|")
    return as_dataset([Example(0, text, "", None, None) for text in texts])


def negation_among(task: Task) -> int | None:
    """Of two single labels, one that has no description and is "other", or "not spam" beside "spam"."""
    labels = task.labels
    if len(labels.names) != 2 or labels.is_multi_label:
        return None
    meanings = [meaning_of(name, labels.label_map) for name in labels.names]
    negating = (n for n in (0, 1) if (found := _NEGATED.fullmatch(meanings[n])) and meanings[1 - n] == found[1])
    label = next(negating, catch_all_label(labels.names, labels.label_map))
    return None if label is None or labels.names[label] in task.descriptions else label
