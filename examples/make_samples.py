"""Writes the sample data in examples/data: reviews made up for this project, and drawings to go with some.

    python examples/make_samples.py

A language model wrote and labelled the sentences. They show the commands at work, and measure nothing.
The unlabelled messages in inbox.csv were written in the same way, and are kept as they are.
"""

import csv
import random
from pathlib import Path

from PIL import Image, ImageDraw

REVIEWS = {
    "positive": """The kettle boils in a minute and hardly makes a sound.
        Arrived a day early, and it fits perfectly.
        Three months in, the battery still lasts the whole weekend.
        My daughter has not put it down since her birthday.
        Support answered in ten minutes and sorted everything out.
        Far sturdier than I expected for the price.
        The soup was rich and the bread was still warm.
        Setting it up took five minutes, even for me.
        I liked it so much that I ordered a second one.
        The room was spotless and the bed was wonderful.
        Sharp photos, even in a dim restaurant.
        It survived a drop on the kitchen tiles without a mark.
        These boots kept me dry through a week of rain.
        I was doubtful, but it really does work.
        A clever story that kept me up until two.
        Worth every penny.
        The staff went out of their way to help us.
        Light, quiet and easy to clean.
        No complaints at all after a year of daily use.
        The colours are even nicer than in the pictures.
        Best headphones I have owned.
        It does exactly what it promises.
        We will certainly be back next summer.
        The update fixed every problem I had.""",
    "negative": """Battery died in a day.
        The zip broke the first time I closed it.
        Two weeks late, and the box was crushed.
        Support never answered any of my three emails.
        It smells of burnt plastic whenever it runs.
        The chips were cold and the waiter was rude.
        Nothing like the picture, and half the size.
        The app crashes every time I try to pay.
        I sent it back the same afternoon.
        We could hear the lift all night long.
        The handle came off in my hand.
        It shrank two sizes in the first wash.
        I wanted to like it, but it is just not comfortable.
        The instructions make no sense and a screw was missing.
        I gave up after fifty dull pages.
        A waste of money.
        The screen started flickering within a week.
        Heavy, loud and impossible to clean.
        They charged me twice and refused a refund.
        The lid leaks all over my bag.
        It loses the connection every few minutes.
        Not worth half of what I paid.
        We will not be staying here again.
        The update made everything slower.""",
}
ASPECTS = {
    "screen": ("is bright and sharp", "scratches far too easily"),
    "battery": ("lasts for days", "is flat by lunchtime"),
    "keyboard": ("is a joy to type on", "sticks and rattles"),
    "camera": ("takes lovely pictures", "blurs everything"),
    "speaker": ("sounds full and clear", "crackles at any volume"),
}
TRAIN_ROWS_PER_LABEL = 16
REMARKS = {
    "price": "It costs far too much|A bargain at this price|The monthly fee went up again|"
    "Cheaper than I feared|I was charged extra|Good value",
    "delivery": "The parcel took a month|It came the next morning|The courier left it in the rain|"
    "Tracking never updated|Shipping was free and fast|It went to the wrong house",
    "quality": "The seams split at once|It feels solid and well made|The plastic is flimsy|"
    "It still looks new|The hinge snapped|The fabric is thick and soft",
}
TICKETS = {
    "Billing": "Charged twice this month|Invoice has the wrong address|Where is my refund|"
    "Card payment declined|Need a receipt for March",
    "Login": "Cannot reset my password|Locked out of my account|Sign-in code never arrives|"
    "Forgot my user name|Logged out every minute",
    "Shipping": "Parcel has not arrived|Wrong delivery address|Box came crushed|"
    "Tracking number is dead|Courier missed me twice",
}
TICKET_BODIES = (
    "Please look into this soon.",
    "This is my second message.",
    "Thanks for any help.",
    "Could someone call me?",
    "It started last week.",
)
NEUTRAL = (
    "The box holds the unit, a cable and a leaflet. It was ordered on a Monday and stands on a shelf in the hall. "
    "There are two buttons on the front and a socket at the back. The leaflet is in four languages. "
)
QUESTIONS = (
    ("How do I reset my password?", "I forgot my password, what now?"),
    ("When will my order arrive?", "How long does delivery take?"),
    ("Can I pay by card?", "Do you accept credit cards?"),
    ("How do I cancel my plan?", "I want to end my subscription."),
    ("Is there a student discount?", "Do students pay less?"),
    ("Where is my invoice?", "How can I download a receipt?"),
    ("Can I change my address?", "I have moved, how do I update my details?"),
    ("Do you ship abroad?", "Can you deliver to other countries?"),
)


def write_csv(path: Path, rows: list[dict[str, str]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def draw_face(happy: bool, chance: random.Random) -> Image.Image:
    """A smiling yellow face, or a frowning blue one."""
    picture = Image.new("RGB", (96, 96), tuple(chance.randrange(200, 256) for _ in range(3)))
    pen, x, y = ImageDraw.Draw(picture), chance.randrange(40, 56), chance.randrange(40, 56)
    pen.ellipse((x - 34, y - 34, x + 34, y + 34), "gold" if happy else "steelblue", "black", 2)
    for eye in (x - 12, x + 12):
        pen.ellipse((eye - 3, y - 14, eye + 3, y - 8), "black")
    mouth = (x - 18, y - 6, x + 18, y + 20) if happy else (x - 18, y + 10, x + 18, y + 36)
    pen.arc(mouth, *((20, 160) if happy else (200, 340)), "black", 3)
    return picture


def write_samples(folder: Path) -> None:
    chance = random.Random(0)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    lines = {label: [line.strip() for line in texts.splitlines()] for label, texts in REVIEWS.items()}
    reviews = [
        {"text": text, "label": label}
        for pair in zip(*lines.values(), strict=True)
        for text, label in zip(pair, lines, strict=True)
    ]
    write_csv(folder / "train.csv", reviews[: 2 * TRAIN_ROWS_PER_LABEL])
    write_csv(folder / "test.csv", reviews[2 * TRAIN_ROWS_PER_LABEL :])

    posts = []
    for liked, disliked in ((first, second) for first in ASPECTS for second in ASPECTS if first != second):
        clauses = [f"{liked} {ASPECTS[liked][0]}", f"{disliked} {ASPECTS[disliked][1]}"]
        chance.shuffle(clauses)
        for aspect, label in ((liked, "positive"), (disliked, "negative")):
            image = f"images/{len(posts):02}.png" if len(posts) % 5 else ""
            if image:
                draw_face(label == "positive", chance).save(folder / image, optimize=True)
            posts.append(
                {"text": "The {}, but the {}.".format(*clauses), "aspect": aspect, "image": image, "label": label}
            )
    write_csv(folder / "posts_train.csv", posts[:30])
    write_csv(folder / "posts_test.csv", posts[30:])
    write_other_jobs(folder, reviews[2 * TRAIN_ROWS_PER_LABEL :], [post["text"] for post in posts[30::2]])


def write_other_jobs(folder: Path, reviews: list[dict[str, str]], posts: list[str]) -> None:
    """Long texts, titles, pairs, several labels, and texts whose aspects are still to be found."""
    placed = [(NEUTRAL * (n % 3 * 6), review, NEUTRAL * (12 - n % 3 * 6)) for n, review in enumerate(reviews[:6])]
    write_csv(
        folder / "long.csv",
        [{**review, "text": f"{before}{review['text']} {after}".strip()} for before, review, after in placed],
    )
    subjects = [(subject, team) for team, lines in TICKETS.items() for subject in lines.split("|")]
    bodies = (TICKET_BODIES[(n + n // 5) % 5] for n in range(len(subjects)))
    write_csv(
        folder / "tickets.csv",
        [{"Subject": s, "Body": b, "Team": t} for (s, t), b in zip(subjects, bodies, strict=True)],
    )
    pairs = [
        (first, QUESTIONS[(n + step) % len(QUESTIONS)][1], step)
        for n, (first, _) in enumerate(QUESTIONS)
        for step in (0, 3)
    ]
    write_csv(
        folder / "pairs.csv",
        [{"text": a, "text_pair": b, "label": "different" if step else "same"} for a, b, step in pairs],
    )
    remarks = {topic: lines.split("|") for topic, lines in REMARKS.items()}
    survey = [{"text": f"{line}.", "label": topic} for topic, lines in remarks.items() for line in lines[:4]]
    for n, (first, second) in enumerate(zip(remarks, [*remarks][1:] + [*remarks][:1], strict=True)):
        for line in (4, 5):
            text = f"{remarks[first][line]}. {remarks[second][(line + n) % 4]}."
            survey.append({"text": text, "label": f"{first}; {second}"})
    write_csv(folder / "survey.csv", [*survey, {"text": "Nothing to add.", "label": "none"}])
    write_csv(folder / "posts_new.csv", [{"text": text} for text in posts])


if __name__ == "__main__":
    write_samples(Path(__file__).parent / "data")
