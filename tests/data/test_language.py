import pytest

from hf_fewprompt.data.language import detect_language
from hf_fewprompt.fitting.options import FitOptions
from hf_fewprompt.fitting.task import read_task

ENGLISH = ["Great camera", "Terrible", "ok", "Delicious pasta", "Horrible hotel", "Too slow", "Super", "Wifi down"]
GERMAN = ["Tolle Kamera", "Sehr gut", "Leider kaputt", "Schnelle Lieferung", "Guter Preis", "Akku schwach"]
OTHERS = ["Ottimo prodotto", "Pessimo servizio", "Muy bueno", "Produit nul", "Nie polecam", "とても良い", "Хорошо"]
CHINESE = ["很好", "物流很快", "這個手機很好用", "这个iPhone的屏幕很清晰", "差评"]


@pytest.mark.parametrize(
    ("texts", "language"), [(ENGLISH, "en"), (GERMAN, "multilingual"), (OTHERS, "multilingual"), (CHINESE, "zh")]
)
def test_short_reviews_alone_and_together(texts, language):
    assert {text: detect_language([text]) for text in texts} == dict.fromkeys(texts, language)
    assert detect_language(texts) == detect_language(map(str.upper, texts)) == language


def test_a_stray_row_does_not_decide_but_a_mix_does():
    assert detect_language([*ENGLISH, GERMAN[0]]) == "en"
    assert detect_language(ENGLISH + GERMAN) == detect_language(ENGLISH + CHINESE) == "multilingual"


def test_links_handles_and_emoji_have_no_language():
    assert detect_language(["@jürgen https://example.com/sehr-gut 👍 10/10", ""]) == "en"


@pytest.mark.parametrize("others", [GERMAN[:2], OTHERS[:2], CHINESE[:2]])
def test_a_quarter_in_other_languages_is_a_mix(others):
    assert detect_language(ENGLISH[:6] + others) == "multilingual"


def test_latin_names_leave_chinese_as_it_is():
    assert detect_language([*CHINESE, "iPhone Pro", "OK", "wifi信号差", "最高"]) == "zh"
    assert detect_language([*CHINESE, "The battery died in a day", "I would not buy it again"]) == "multilingual"


def test_a_long_file_sorted_by_language_is_a_mix_and_says_so(caplog):
    caplog.set_level("INFO", "hf_fewprompt")
    texts = [f"{text} {n}" for group in (ENGLISH, GERMAN[:3]) for text in group for n in range(70)]
    rows = [{"text": text, "label": "ab"[n % 2]} for n, text in enumerate(texts)]
    assert read_task(rows, FitOptions()).language == "multilingual"
    assert caplog.text.count("multilingual backbones") == 1
