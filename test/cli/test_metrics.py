"""The figures of a whole test, against pycocotools and values that are worked out here."""

import json
import math
import random

import numpy
import pytest
from annotated import arrays_layer, blobs_of, figures_in, layer, save_arrays, trial, write_coco

PYCOCOTOOLS = """
import contextlib, json, sys
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
with contextlib.redirect_stdout(sys.stderr):
    truth = COCO(sys.argv[1] + "/set.json")
    evaluator = COCOeval(truth, truth.loadRes(sys.argv[1] + "/found.json"), sys.argv[2])
    evaluator.evaluate(), evaluator.accumulate(), evaluator.summarize()
print(json.dumps(list(evaluator.stats)))
"""
CLASSES = [{"id": 7, "name": "cat"}, {"id": 9, "name": "dog"}, {"id": 12, "name": "owl"}]
TRANSFORM = "transform_param { resize_param { height: 16 width: 12 } }"


def random_box(draw, size):
    width, height = (draw.uniform(8, side * draw.choice((0.15, 0.9))) for side in size)
    return [draw.uniform(0, size[0] - width), draw.uniform(0, size[1] - height), width, height]


def boxes_net(tops, settings):
    source = 'data_param { source: "db" batch_size: 3 } annotated_data_param { max_boxes: 9 }'
    return (
        layer("AnnotatedData", "", "data boxes areas", source + TRANSFORM)
        + layer("Silence", "data", "")
        + arrays_layer("found", 3)
        + layer("DetectionEvaluate", "found boxes areas", tops, f"detection_evaluate_param {{ {settings} }}")
    )


def test_cocos_twelve_figures_for_boxes_are_pycocotools_on_any_ranks(job, readers):
    draw = random.Random(1)
    sizes = [(draw.randint(200, 300), draw.randint(200, 300)) for _ in range(41)]
    truths, results, rows = [], [], numpy.full((len(sizes), 1, 40, 7), -1.0)
    for image, (width, height) in enumerate(sizes):
        found = [(draw.randrange(3), random_box(draw, sizes[image])) for _ in range(draw.randrange(25))]
        for _ in range(draw.randrange(7)):
            label, box = draw.randrange(2), random_box(draw, sizes[image])
            entry = {"image_id": image, "category_id": CLASSES[label]["id"], "bbox": box}
            truths.append({**entry, "area": 0.7 * box[2] * box[3], "iscrowd": int(draw.random() < 0.15)})
            for _ in range(draw.randrange(3)):
                found.append((label, [value + draw.gauss(0, min(box[2:]) / 15) for value in box]))
        for row, (label, (x, y, w, h)) in enumerate(found):
            score = round(draw.random() * (row + 1) / len(found), 2)  # Many are equal.
            entry = {"image_id": image, "category_id": CLASSES[label]["id"], "bbox": [x, y, w, h]}
            results.append({**entry, "score": score})
            rows[image, 0, row] = (
                0,
                label + 1,
                score,
                x / width,
                y / height,
                (x + w) / width,
                (y + h) / height,
            )
    write_coco(job, sizes, truths, CLASSES)
    (job.folder / "found.json").write_text(json.dumps(results))
    save_arrays(job, found=rows)
    job.run("convert_annoset", "images", "set.json", "db")
    words = trial(job, boxes_net(" ".join(f"f{i}" for i in range(12)), 'num_classes: 4 ap_version: "COCO"'))
    ours = figures_in(job.run(*words).stderr)
    expected = readers(PYCOCOTOOLS, job.folder, "bbox")
    assert min(expected) > 0.05
    assert list(ours.values()) == pytest.approx(expected, abs=2e-6)
    assert figures_in(job.run(*words, ranks=3).stderr) == ours


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        # A hit, a miss, a repeat, a difficult box, and two hits, of four easy boxes.
        ('ap_version: "Integral" evaluate_difficult_gt: false', (1 + 2 / 4 + 3 / 5) / 4),
        ('ap_version: "MaxIntegral" evaluate_difficult_gt: false', (1 + 3 / 5 + 3 / 5) / 4),
        ('ap_version: "11point" evaluate_difficult_gt: false', (3 * 1 + 5 * 3 / 5) / 11),
        ("", (1 + 2 / 4 + 3 / 5 + 4 / 6) / 5),
        ("overlap_threshold: 0.9", (1 + 2 / 4 + 3 / 5) / 5),
    ],
)
def test_vocs_rules(job, settings, expected):
    truths = [
        {"image_id": 0, "category_id": 7, "bbox": [10 * i, 0, 10, 10], "iscrowd": i == 4} for i in range(5)
    ]
    write_coco(job, [(100, 10)], truths, CLASSES)
    lefts = (0, 0.8, 0, 0.4, 0.1, 0.22)
    save_arrays(job, found=[[[[0, 1, 0.9 - i / 10, x, 0, x + 0.1, 1] for i, x in enumerate(lefts)]]])
    job.run("convert_annoset", "images", "set.json", "db")
    log = job.run(*trial(job, boxes_net("mAP", "num_classes: 4 " + settings))).stderr
    assert figures_in(log) == {"mAP": pytest.approx(expected, abs=1e-6)}


@pytest.mark.parametrize(("hits", "points"), [(3, 4), (7, 7), (8, 9), (9, 9)])
def test_11point_compares_a_recall_in_single_precision_as_the_fork_does(job, hits, points):
    truths = [{"image_id": 0, "category_id": 7, "bbox": [10 * i, 0, 10, 10]} for i in range(10)]
    write_coco(job, [(100, 10)], truths, CLASSES)
    save_arrays(job, found=[[[[0, 1, 0.9, i / 10, 0, (i + 1) / 10, 1] for i in range(hits)]]])
    job.run("convert_annoset", "images", "set.json", "db")
    net = boxes_net("mAP", 'num_classes: 4 ap_version: "11point"').replace("max_boxes: 9", "max_boxes: 10")
    assert figures_in(job.run(*trial(job, net)).stderr) == {"mAP": pytest.approx(points / 11, abs=1e-6)}


def test_name_size_file_cuts_detections_to_their_image(job):
    write_coco(job, [(40, 40)], [{"image_id": 0, "category_id": 7, "bbox": [0, 0, 40, 40]}], CLASSES)
    save_arrays(job, found=[[[[0, 1, 0.9, -0.25, -0.25, 1.25, 1.25]]]])
    job.run("convert_annoset", "images", "set.json", "db")
    for settings, expected in (
        ("", 0),
        ('name_size_file: "a"', 1),
        ('name_size_file: "a" background_label_id: 1', 0),
    ):
        log = job.run(*trial(job, boxes_net("mAP", "num_classes: 4 " + settings))).stderr
        assert figures_in(log) == {"mAP": expected}


def test_cocos_ten_figures_for_keypoints_are_pycocotools_and_pck_is_right(job, readers):
    draw, people = random.Random(2), []
    for image in range(30):
        for _ in range(draw.randrange(5)):
            x, y, width, height = box = random_box(draw, (300, 260))
            share = draw.choice((0, 0.8, 0.8, 1))
            joints = [(x + draw.random() * width, y + draw.random() * height, 2) for _ in range(17)]
            joints = [joint if draw.random() < share else (0, 0, 0) for joint in joints]
            entry = {"image_id": image, "category_id": 1, "bbox": box, "area": 0.6 * width * height}
            entry |= {"keypoints": [value for joint in joints for value in joint]}
            entry |= {"num_keypoints": sum(joint[2] > 0 for joint in joints)}
            people.append({**entry, "iscrowd": int(share == 0 and draw.random() < 0.5)})
    write_coco(job, [(300, 260)] * 30, people, [{"id": 1, "name": "person"}])
    job.run("convert_annoset", "images", "set.json", "db")

    results, positions, scores, hits = [], [], [], []
    for person in (each for each in people if each["num_keypoints"]):
        (x, y, width, height), joints = person["bbox"], numpy.reshape(person["keypoints"], (17, 3))
        blur = draw.choice((0.01, 0.04, 0.08, 0.5)) * math.sqrt(width * height)
        found = numpy.where(joints[:, 2:] > 0, joints[:, :2], (x, y)) + [
            [draw.gauss(0, blur) for _ in "xy"] for _ in joints
        ]
        scores.append([draw.random() for _ in joints])
        listed = numpy.c_[found, numpy.ones(17)].ravel().tolist()
        results.append(
            {
                "image_id": person["image_id"],
                "category_id": 1,
                "keypoints": listed,
                "score": numpy.mean(scores[-1]),
            }
        )
        centre, scale = (x + width / 2 - 0.5, y + height / 2 - 0.5), 1.25 * max(width / 12, height / 16)
        positions.append(((found - centre) / scale + (5.5, 7.5))[:, ::-1])
        hits += list(numpy.hypot(*(found - joints[:, :2]).T)[joints[:, 2] > 0] <= 0.1 * max(width, height))
    (job.folder / "found.json").write_text(json.dumps(results))
    save_arrays(job, positions=positions, scores=scores)
    source = 'data_param { source: "db" batch_size: 4 } keypoint_data_param { num_joints: 17 }'
    net = layer("KeypointData", "", "data joints weights people", source + TRANSFORM)
    net += layer("Silence", "data joints weights", "") + arrays_layer("positions scores", 4)
    net += layer("KeypointEvaluate", "positions scores people", " ".join(f"f{i}" for i in range(11)))
    ours = figures_in(job.run(*trial(job, net)).stderr)
    expected = readers(PYCOCOTOOLS, job.folder, "keypoints")
    assert min(expected) > 0.05
    assert list(ours.values()) == pytest.approx([numpy.mean(hits), *expected], abs=2e-6)
    assert figures_in(job.run(*trial(job, net), ranks=2).stderr) == ours


def test_joint_error_and_pcp(job):
    truth = [[[0, 0, 0], [0, 0, 4], [0, 2, 4]]] * 3
    errors = [
        [[1, 0, 0], [0, 2, 0], [0, 0, 0.5]],
        [[0, 3, 4], [0, 0, 0], [0, 0, 1]],
        [[9, 9, 9], [0, 0, 0], [0, 0, 0]],
    ]
    save_arrays(job, found=numpy.add(truth, errors), truth=truth, weights=[[1, 1, 1], [1, 1, 1], [0, 1, 1]])
    limbs = "joint_error_param { unit: 10 limb { a: 0 b: 1 } limb { a: 1 b: 2 } }"
    net = arrays_layer("found truth weights", 2) + layer(
        "JointError", "found truth weights", "error PCP", limbs
    )
    assert figures_in(job.run(*trial(job, net), ranks=2).stderr) == {"error": 95 / 8, "PCP": 3 / 5}
    assert "is a metric" in job.error(*trial(job, net + layer("ReLU", "error", "more")))
    assert '"PCP" already exists' in job.error(*trial(job, net + layer("ReLU", "found", "PCP")))
    assert '"truth" already exists' in job.error(*trial(job, net.replace('"PCP"', '"truth"')))


@pytest.mark.parametrize("batch", [1, 2])
def test_perplexity_is_of_all_labels_and_not_a_mean_over_batches(job, batch):
    odds = numpy.array([[0.5, 0.5], [0.25, 0.75], [0.9, 0.1], [0.3, 0.7], [0.875, 0.125]])
    save_arrays(job, scores=numpy.log(odds), labels=[0, 0, -1, 1, 1])
    metric = layer("Perplexity", "scores labels", "perplexity", "accuracy_param { ignore_label: -1 }")
    (scores,) = blobs_of(job, arrays_layer("scores labels", batch) + metric, ["scores"], ranks=2)
    assert scores == pytest.approx(numpy.log(odds))
    assert figures_in(job.log) == {"perplexity": pytest.approx((2 * 4 / 0.7 * 8) ** (1 / 4), rel=1e-5)}
