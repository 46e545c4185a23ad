"""Makes up the photos, tickets and sales that the guides name, in the working folder."""

import datetime
import random
from pathlib import Path

from PIL import Image

random.seed(0)

for name in ("chelsea", "coffee"):
    whole = Image.open(Path(__file__).parents[1] / f"data/photos/test/hr/{name}.png").convert("RGB")
    for folder, starts in ((f"photos/{name}", range(12)), ("new-photos", [12])):
        Path(folder).mkdir(parents=True, exist_ok=True)
        for start in starts:
            whole.crop((start, start, start + 80, start + 64)).save(f"{folder}/{name}-{start}.png")

FILLERS = "the my a please today again very really order account still never since help with"
TOPICS = {"billing": "invoice refund charged payment price", "login": "password locked signin username reset"}
for file, count in (("tickets.csv", 30), ("new-tickets.csv", 2)):
    rows = [
        f"{' '.join(random.sample(FILLERS.split(), 7) + random.sample(words.split(), 2))},{topic}"
        for topic, words in [*TOPICS.items()] * count
    ]
    Path(file).write_text("\n".join(["message,topic", *rows]), "utf-8")

days = [datetime.date(2024, 1, 1) + datetime.timedelta(day) for day in range(200)]
rows = [
    f"{day},{shop},{level + 3 * day.weekday() + random.randint(0, 3)}"
    for shop, level in (("north", 20), ("south", 50))
    for day in days
]
Path("sales.csv").write_text("\n".join(["date,shop,units", *rows]), "utf-8")
