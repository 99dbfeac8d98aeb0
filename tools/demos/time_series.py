"""Forecasts a day of a generated electric load, from a CSV file as a German spreadsheet saves it."""

import math
import random
from datetime import datetime, timedelta

from demos.run import Run


def table(hours: int) -> str:
    """The load follows the day, the week and the cold. One cell in a hundred is empty."""
    draw, weather = random.Random(1), 0.0
    lines = ["Load of a town, in MW;;", ";;", "time;value;temperature"]
    for hour in range(hours):
        time = datetime(2024, 1, 1) + timedelta(hours=hour)
        day = 2 * math.pi * time.hour / 24
        weather += draw.gauss(0, 0.3) - weather / 100
        warmth = 10 - 10 * math.cos(2 * math.pi * hour / 8766) - 4 * math.cos(day - 0.8) + weather
        work = (1 - math.cos(day - 0.3) - 0.4 * math.cos(2 * day)) * (120 if time.weekday() < 5 else 70)
        load = 900 + work + 12 * max(16 - warmth, 0) + draw.gauss(0, 12)
        cells = ["" if draw.random() < 0.01 else f"{value:.2f}".replace(".", ",") for value in (load, warmth)]
        lines.append(";".join([f"{time:%d.%m.%Y %H:%M}", *cells]))
    return "\r\n".join([*lines, ""])


def demonstrate(run: Run) -> bool:
    run.say("Generating two years of hourly values")
    (run.folder / "load.csv").write_text(table(2 * 8766))
    solver = 'type: "Adam" base_lr: 0.001 momentum: 0.9'
    found = run.train("time_series", 2000, solver)
    error, target = found["error"], found["repeat_error"]
    run.say(f"Mean absolute error on the last fifth: {error:.1f}; repeating the last value has {target:.1f}")
    return error < target
