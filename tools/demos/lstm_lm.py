"""Models the King James Bible, from Debian's bible-kjv. Every tenth chapter is held out."""

import math
import re
import subprocess
from collections import Counter
from itertools import pairwise

from demos.run import Run

WORDS = 2000


def words_of(text: str) -> list[str]:
    """As TextData's WORDS reads it."""
    lines = text.lower().splitlines()
    return ["<eos>", *(word for line in lines for word in (*re.findall(r"\w+|\S", line), "<eos>"))]


def bigram_perplexity(train: list[str], test: list[str], known: set[str]) -> float:
    """With Kneser and Ney's smoothing, interpolated."""
    train, test = ([word if word in known else "<unk>" for word in text] for text in (train, test))
    pairs, firsts = Counter(pairwise(train)), Counter(train[:-1])
    followers, leaders = (Counter(pair[side] for pair in pairs) for side in (0, 1))
    discount, cost = 0.75, 0.0
    for first, second in pairwise(test):
        spread = discount * followers[first] * leaders[second] / len(pairs)
        cost -= math.log((max(pairs[first, second] - discount, 0) + spread) / firsts[first])
    return math.exp(cost / (len(test) - 1))


def demonstrate(run: Run) -> bool:
    run.say("Reading the real text of the King James Bible")
    verses = subprocess.run(["bible", "-f", "gen1:1-rev22:21"], capture_output=True, text=True, check=True)
    chapters: dict[str, str] = {}
    for chapter, verse in re.findall(r"^(\w+):\d+ (.*\n)", verses.stdout, re.MULTILINE):
        chapters[chapter] = chapters.get(chapter, "") + verse
    train = "".join(text for number, text in enumerate(chapters.values()) if number % 10 != 9)
    test = "".join(list(chapters.values())[9::10])
    (run.folder / "train.txt").write_text(train)
    (run.folder / "test.txt").write_text(test)

    solver = 'type: "Adam" base_lr: 0.006 momentum: 0.9 clip_gradients: 5'
    found = run.train("lstm_lm", 3000, solver)["perplexity"]
    known = set((run.folder / "words.txt").read_text().split())
    target = bigram_perplexity(words_of(train), words_of(test), known)
    run.say(
        f"Perplexity on held-out chapters: {found:.1f}; the target is under a bigram model's {target:.1f}"
    )
    return found < target
