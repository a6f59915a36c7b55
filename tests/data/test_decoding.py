import pytest

from hf_fewprompt import FewPromptError

from .helpers import delimited, read

HEADER = ("id", "text", "label")
CHINESE = [("1", "这个手机很好用，屏幕清晰", "好评"), ("2", "电池太差了，一天就坏", "差评")]


@pytest.mark.parametrize("encoding", ["utf-8", "gb18030", "utf-16"])
def test_chinese_in_any_usual_encoding(file, encoding):
    assert read(file(delimited([HEADER, *CHINESE]), encoding=encoding)) == [row[1:] for row in CHINESE]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
@pytest.mark.parametrize("text", ["I don’t like it", "cafés", "Paid £5 for this and it broke"])
def test_one_late_accent_decides_the_encoding(file, text, encoding):
    assert read(file("text,label\n" + "plain words,a\n" * 20_000 + f"{text},b\n", encoding=encoding))[-1] == (text, "b")


def test_the_encoding_can_be_named(file):
    path = file("text,label\nОчень хорошо,a\n", encoding="koi8-r")
    assert read(path, encoding="koi8-r") == [("Очень хорошо", "a")]
    for wrong in ("utf-8", "no-such"):
        with pytest.raises(FewPromptError, match=f"encoding '{wrong}'"):
            read(path, encoding=wrong)


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1250", "Bardzo dobry czajnik, świetna jakość"),
        ("cp1251", "Очень хороший чайник"),
        ("cp1252", "Très bon produit, livré à temps"),
        ("cp1253", "Πολύ καλό προϊόν"),
        ("cp1254", "Çok güzel bir ürün, teşekkürler"),
        ("cp1255", "מוצר טוב מאוד"),
        ("cp1256", "منتج جيد جدا"),
        ("cp874", "สินค้าดีมาก"),
        ("cp932", "とても良い商品です"),
        ("cp949", "아주 좋아요"),
        ("gbk", "很好"),
    ],
)
def test_a_legacy_encoding_gives_the_right_letters_and_is_shown(file, caplog, encoding, text):
    rows = [("text", "label"), *[("The lid came off in a week.", "negative")] * 5, (text, "positive")]
    assert read(file(delimited(rows), encoding=encoding))[-1] == (text, "positive")
    assert "--encoding names another" in caplog.text


def test_an_unsure_guess_is_refused_with_the_choices(file):
    with pytest.raises(FewPromptError, match=r"--encoding: .*kötü değil"):
        read(file("text,label\nkötü değil,positive\n", encoding="cp1254"))


def test_a_bad_byte_in_utf8_is_named_by_row(file):
    with pytest.raises(FewPromptError, match="row 22 has a byte that is not valid"):
        read(file(("text,label\n" + "".join(f"Très bien {n},a\n" for n in range(20))).encode() + b"caf\xe9,b\n"))
