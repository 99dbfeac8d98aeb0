"""Finds the 17 joints of generated stick figures, which are annotated in COCO's JSON."""

import json
import math
import random
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw

from demos.run import Run

PAIRS = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
NAMES = ["nose", *(f"{side}_{part}" for part in PAIRS for side in ("left", "right"))]
SIDE = 112
TARGET = 0.9
Point = tuple[float, float]


def draw_pose(draw: random.Random) -> dict[str, Point]:
    """A figure that faces the viewer, so its left is on the right. Both sides look alike."""
    height, lean = draw.uniform(55, 80), draw.uniform(-0.4, 0.4)

    def step(start: Point, length: float, angle: float) -> Point:
        return (
            start[0] + height * length * math.sin(angle + lean),
            start[1] + height * length * math.cos(angle + lean),
        )

    pelvis = (SIDE / 2 + draw.uniform(-6, 6), SIDE / 2 + draw.uniform(-4, 4))
    neck = step(pelvis, 0.3, math.pi)
    joints = {"nose": step(neck, 0.12, math.pi + draw.uniform(-0.3, 0.3))}
    for side, sign in (("left", 1), ("right", -1)):
        joints[f"{side}_eye"] = step(joints["nose"], 0.04, sign * 2.3)
        joints[f"{side}_ear"] = step(joints["nose"], 0.07, sign * 1.7)
        for chain, root, reach, length, widest in (
            (PAIRS[2:5], neck, 0.12, 0.17, 2.4),
            (PAIRS[5:], pelvis, 0.07, 0.23, 0.7),
        ):
            at, angle = step(root, reach, sign * math.pi / 2), draw.uniform(0.1, widest)
            for part in chain:
                joints[f"{side}_{part}"] = at
                at = step(at, length, sign * angle)
                angle += draw.uniform(-0.3, 0.4) * widest
    return joints


def paint(draw: random.Random, joints: dict[str, Point]) -> Image.Image:
    def colour(least: int, most: int) -> tuple[int, int, int]:
        return (draw.randint(least, most), draw.randint(least, most), draw.randint(least, most))

    image = Image.frombytes("RGB", (5, 5), bytes(draw.randrange(130) for _ in range(75))).resize((SIDE, SIDE))
    pen, skin, clothes = ImageDraw.Draw(image), colour(150, 255), colour(100, 255)
    for _ in range(4):
        pen.line([draw.uniform(0, SIDE) for _ in range(4)], colour(0, 160), 2)
    pen.polygon(
        [joints[name] for name in ("left_shoulder", "right_shoulder", "right_hip", "left_hip")], clothes
    )
    for side in ("left", "right"):
        for chain in (PAIRS[2:5], PAIRS[5:]):
            first, second, third = (joints[f"{side}_{part}"] for part in chain)
            pen.line([first, second], clothes, 4)
            pen.line([second, third], skin, 3)
    (x, y), radius = joints["nose"], math.dist(joints["nose"], joints["left_ear"])
    pen.ellipse([x - radius, y - radius, x + radius, y + radius], skin)
    pen.point([joints["left_eye"], joints["right_eye"]], (0, 0, 0))
    return image


def write_people(folder: Path, count: int) -> None:
    draw = random.Random(folder.name)
    folder.mkdir()
    people: list[dict[str, Any]] = []
    for number in range(count):
        joints = draw_pose(draw)
        paint(draw, joints).save(folder / f"{number}.jpg", quality=92)
        xs, ys = zip(*joints.values(), strict=True)
        box = [min(xs) - 3, min(ys) - 3, max(xs) - min(xs) + 6, max(ys) - min(ys) + 6]
        values = [value for name in NAMES for value in (*joints[name], 2)]
        people.append({"id": number, "image_id": number, "category_id": 1, "bbox": box, "keypoints": values})
    images = [{"id": number, "file_name": f"{number}.jpg"} for number in range(count)]
    categories = [{"id": 1, "name": "person", "keypoints": NAMES}]
    content = {"images": images, "annotations": people, "categories": categories}
    folder.with_suffix(".json").write_text(json.dumps(content))


def demonstrate(run: Run) -> bool:
    run.say("Generating stick figures")
    for name, count in (("train", 3000), ("test", 500)):
        write_people(run.folder / name, count)
        run.program("convert_annoset", name, f"{name}.json", f"{name}_lmdb")
    solver = 'type: "Adam" base_lr: 0.005 momentum: 0.9 rampup_interval: 50'
    found = run.train("hrnet", 1500, solver)
    run.say(f"OKS AP on 500 held-out figures: {found['AP']:.3f}")
    run.say(f"PCK within a tenth of the box: {found['PCK']:.3f}; the target is at least {TARGET}")
    return found["PCK"] >= TARGET
