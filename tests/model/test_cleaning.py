"""A model reads what an e-mail's sender newly wrote, and the whole of any other text."""

import time
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_fewprompt.model import cleaning
from hf_fewprompt.model.cleaning import without_quotes

MESSAGE = "Hello,\nthe parcel came without its charger.\nCould you send one?"
OLD = "Your subscription is cancelled.\n\nWe hope to see you again."
QUOTED = "> Your subscription is cancelled.\n>\n> We hope to see you again."
OUTLOOK = "From: Help Desk <help@example.com>\nSent: Tuesday, May 6, 2025 9:14 AM\nTo: Ann Lee\nSubject: Your plan\n\n"
ATTRIBUTIONS = [
    "On Tue, May 6, 2025 at 9:14\u202fAM Help Desk <help@example.com> wrote:",
    "On Tue, May 6, 2025 at 9:14 AM Help Desk of Example Shop <\nhelp@example.com> wrote:",
    "On Tue, May 6, 2025 at 9:14 AM Help Desk <help@example.com>\nwrote:",
    "On 5/6/25 9:14 AM, Help Desk wrote:",
    "On Tue, 6 May, Help wrote:",
    "Am 06.05.25 um 09:14 schrieb Kundendienst:",
    "Am Di., 6. Mai 2025 um 09:14 Uhr schrieb Hilfe <help@example.com>:",
    "Le mar. 6 mai 2025 à 09:14, Aide <help@example.com> a écrit\xa0:",
    "El mar, 6 may 2025 a las 9:14, Ayuda (<help@example.com>) escribió:",
    "Em ter., 6 de mai. de 2025 às 09:14, Ajuda escreveu:",
    "Il giorno mar 6 mag 2025 alle ore 09:14 Aiuto <help@example.com> ha scritto:",
    "Op di 6 mei 2025 om 09:14 schreef Hulp:",
    "вт, 6 мая 2025 г. в 09:14, Помощь <help@example.com>:",
    "在 2025年5月6日 09:14，客服 写道：",
    "2025年5月6日(火) 9:14 サポート <help@example.com>:",
]
QUOTES = [
    *(f"{attribution}\n{old}" for attribution in ATTRIBUTIONS for old in (QUOTED, OLD)),
    f"> On 6 May 2025, at 09:14, Help Desk <help@example.com> wrote:\n> \n{QUOTED}",
    f"{QUOTED}\n> Kind regards,\n> Help Desk",
    OUTLOOK + OLD,
    OUTLOOK.replace("\n", "\n\n") + OLD,
    f"{'_' * 32}\n{OUTLOOK}{OLD}",
    f"-----Original Message-----\n{OUTLOOK}{OLD}",
    f"*From:* Help Desk\n*Sent:* Tuesday\n*To:* Ann\n*Subject:* Your plan\n{OLD}",
    f"Von: Hilfe\nGesendet: Dienstag, 6. Mai 2025 09:14\nAn: Ann\nBetreff: Ihr Tarif\n\n{OLD}",
    f"De : Aide\nEnvoyé : mardi 6 mai 2025 09:14\nÀ : Ann\nObjet : Votre offre\n\n{OLD}",
    f"De: Ayuda\nEnviado el: martes, 6 de mayo de 2025\nPara: Ann\nAsunto: Su plan\n\n{OLD}",
    f"发件人：客服\n发送时间：2025年5月6日\n收件人：小李\n主题：套餐\n\n{OLD}",
    f"##- Please type your reply above this line -##\n{OLD}",
    f"---------- Forwarded message ---------\n{OUTLOOK}{OLD}",
    f"Begin forwarded message:\n\n{OUTLOOK}{OLD}",
]
SIGNATURES = [
    "Best regards,\nAnn Lee\nHead of purchasing\nExample Co. Ltd.\nTel: 020 7946 0123\nwww.example.com",
    "Kind regards\n\nAnn Lee\n\nExample Ltd | ann@example.com",
    "Thanks,\nann",
    "Thanks!\nAnn",
    "Cheers, Ann",
    "Yours sincerely",
    "-- \nAnn Lee\nSenior buyer",
    "Ann Lee\nExample Ltd\n+44 20 7946 0123",
    "Mit freundlichen Grüßen\nAnna Lehmann\nBeispiel GmbH",
    "Cordialement,\nAnne",
    "Un saludo,\nAna",
    "祝好，\n小李",
    "Sent from my iPhone",
    "Sent from my Samsung Galaxy smartphone.",
    "Get Outlook for Android<https://example.com/app>",
    "Von meinem iPhone gesendet",
    "Best,\nAnn\n\nSent from my iPad",
    "Regards,\nAnn\nThis e-mail is confidential, and meant only for\nits recipient. Please delete it otherwise.",
    "CONFIDENTIALITY NOTICE: The contents of this message are privileged and confidential.",
    "The information in this email is confidential. If you received it in error, tell the sender.",
    "Diese E-Mail ist vertraulich. Wenn Sie nicht der richtige Empfänger sind, löschen Sie sie.",
]
OTHER_TEXTS = [
    "Lovely tea.\nOn the tin they wrote:\nsteep for 3 minutes",
    "Never again.\nOn Monday at 9:30 the seller wrote:\nNo refunds.\nSo I am stuck with it.",
    "On 3 May, Acme billed me twice.\nTheir agent wrote:\nThat is normal.",
    "My sister wrote:\n> best kettle ever\nShe was wrong.",
    "In short\n> buy kettle\n> it leaks\n> old one > new one",
    "Pros:\n- Light\n- Cheap\n-Quiet\n--\nbut the lid broke in a week",
    "Verdict\n-----\nGood Sound\nBad Fit",
    "It came on time.\nThanks,\nit is just what we wanted.\nFive stars.",
    "It came on time.\nThanks!\nHighly recommended",
    "It came on time.\nThank you!",
    "It came on time.\nBest Kettle Ever",
    "It came on time.\nBest, and cheapest, of the three.\nAll the best parts are steel.",
    "What a bargain\n/s",
    "The money is missing.\nSent from my phone on Friday and never arrived",
    "Awful trip.\nFrom: Leeds\nTo: Paris\nDate: 6 May 10:30\nThe train was late.",
    "Nice lamp.\n\nDisclaimer: I got it free, by mail.\nWarning: they never answer an e-mail.",
    "Hi,\n\nThis email is confidential. Please close the account of Mr Lee.",
    "Hi,\n\nThis message was intended for billing: I typed the wrong recipient.",
    "Please use these details:\n\nAnn Lee\nTel +44 20 7946 0123",
    "Thanks,\nAnn",
]
NOTHING_NEW = [
    f"{ATTRIBUTIONS[0]}\n{QUOTED}",
    f"{ATTRIBUTIONS[1]}\n{OLD}",
    f"Sent from my iPhone\n\n{ATTRIBUTIONS[0]}\n{QUOTED}",
    OUTLOOK + OLD,
    f"---------- Forwarded message ---------\n{OUTLOOK}{OLD}",
    f"FYI\n\nBegin forwarded message:\n\n{OUTLOOK}{OLD}",
]
LINES = sorted({line for text in (*QUOTES, *SIGNATURES, *OTHER_TEXTS) for line in text.split("\n")})


def read(text):
    return without_quotes(text).split()


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("addition", [*QUOTES, *SIGNATURES])
def test_only_the_message_is_left(addition, ending):
    assert read(f"{MESSAGE}\n\n{addition}".replace("\n", ending)) == MESSAGE.split()


@given(st.sampled_from(SIGNATURES), st.sampled_from(QUOTES), st.sampled_from(["\n", "\n\n"]))
@settings(max_examples=60)
def test_a_signature_and_a_quote_go_together(signature, quote, gap):
    assert read(f"{MESSAGE}\n\n{signature}\n\n{quote}{gap}") == MESSAGE.split()


@pytest.mark.parametrize("text", [*OTHER_TEXTS, *NOTHING_NEW, "One line. On 6 May, Ann wrote: > no", ""])
def test_other_texts_and_those_that_would_be_left_empty_are_untouched(text):
    assert without_quotes(text) is text


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("It leaks.\n\nBest regards,\nAnn Lee\n\nP.S. Order 512", "It leaks. P.S. Order 512"),
        ("It leaks.\nThanks,\nAnn\nAlso, the lid came cracked.", "It leaks. Also, the lid came cracked."),
        ("It leaks.\nSent from my iPhone\nAnd it hums.", "It leaks. And it hums."),
        (f"{ATTRIBUTIONS[1]}\n{QUOTED}\n\nPlease undo that.", "Please undo that."),
        (f"Hi\n{ATTRIBUTIONS[0]}\n> Which size?\nLarge.\n> Which colour?\nRed.\n\nCheers,\nAnn", "Hi Large. Red."),
        (f"{OUTLOOK}It leaks.\n\n{OUTLOOK}{OLD}", f"{OUTLOOK}It leaks."),
    ],
)
def test_what_the_sender_wrote_further_down_is_kept(text, kept):
    assert read(text) == kept.split()


def test_a_forward_under_a_mere_note_is_the_message_and_is_cleaned_in_turn():
    text = f"See below\n\nThanks,\nBo\n\n--- Forwarded message ---\n{OUTLOOK}{MESSAGE}\n\n{QUOTES[0]}"
    assert read(text) == f"See below --- Forwarded message --- {OUTLOOK}{MESSAGE}".split()


@given(st.lists(st.tuples(st.sampled_from(LINES) | st.text(max_size=8), st.sampled_from(["\n", "\r\n", "\r", "\n\n"]))))
@settings(max_examples=100)
def test_it_only_blanks_characters_in_place_and_is_idempotent(lines):
    text = "".join(line + ending for line, ending in lines)
    cleaned = without_quotes(text)
    assert all(new in (old, " ") for new, old in zip(cleaned, text, strict=True))
    assert bool(cleaned.strip()) == bool(text.strip())
    assert without_quotes(cleaned) is cleaned


@pytest.mark.parametrize(
    "piece",
    [
        "\n",
        " ",
        "> ",
        "On 1, A ",
        "On 1, A @" * 30 + ":\n",
        "From: a\n",
        "Thanks,\n",
        "Ann\n",
        "This e-mail\n",
        "-",
        "1",
    ],
    ids=lambda piece: repr(piece[:12]),
)
def test_its_time_grows_in_step_with_the_text(piece):
    def seconds(size):
        text, start = f"Hi\n{piece * (size // len(piece))}:\nbye", time.process_time()
        without_quotes(text)
        return time.process_time() - start

    assert seconds(16_000) < 24 * seconds(2_000) + 0.05  # Quadratic time would be 64 times as long.


def test_without_the_library_an_e_mail_is_read_whole_with_one_warning(monkeypatch):
    monkeypatch.setattr(cleaning, "MAIL_LANGUAGES", {})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        assert without_quotes(MESSAGE) is MESSAGE
        assert not caught
        for text in (f"{MESSAGE}\n{addition}" for addition in (QUOTES[0], OUTLOOK, SIGNATURES[0])):
            assert without_quotes(text) is text
    assert ["pip install mail-parser-reply" in str(warning.message) for warning in caught] == [True]
