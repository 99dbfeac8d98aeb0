"""A score covers what it says, and data that would spoil it is refused."""

import os
import re

import h5py
import numpy
import pytest
from annotated import (
    arrays_layer,
    data_layer,
    layer,
    save_arrays,
    set_net,
    trial,
    write_arrays_as_records,
    write_classes,
)
from conftest import ENDLESS, TRAIN

WEIGHTS = "out/small_iter_6.caffemodel"
TEST = ("learner", "test", "--model=net.prototxt", f"--weights={WEIGHTS}")


def test_weights_that_lack_a_layer_are_not_scored(job):
    job.train()
    job.edit("net.prototxt", 'name: "scores"', 'name: "renamed"')
    assert "the weights lack these layers, so any result would be random: renamed" in job.error(*TEST)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_damaged_test_record_is_refused_and_costs_no_step(job, ranks):
    job.write_records("test_db", {17: b"\xff"})
    assert 'record "00000017" of test_db' in job.error(*TRAIN, ranks=ranks)
    assert job.snapshots() == [3]
    message = job.error(*TEST[:3], "--weights=out/small_iter_3.caffemodel", ranks=ranks)
    assert 'record "00000017" of test_db' in message and "A test cannot skip a damaged record" in message


def test_training_skips_one_record_in_a_hundred_unless_more_are_allowed(job):
    job.write_images("train_db", [i % 5 for i in range(200)])
    job.write_records("train_db", {3: b"\xff", 9: b"\xff"})
    assert "It is skipped" in job.train()
    job.write_records("train_db", {20: b"\xff"})
    assert "3 cannot be read, which is above the solver's max_damaged of 0.01" in job.error(*TRAIN)
    assert job.train("--set=max_damaged: 0.015").count("It is skipped") == 3


@pytest.mark.parametrize("ranks", [1, 2])
def test_with_snapshot_best_each_test_reads_the_same_records(job, ranks):
    def scores(more):
        log = job.train(f"--set=base_lr: 0 test_interval: 2 {more}", ranks=ranks)
        return re.findall(r"Test net output #1: loss = (\S+)", log)

    moving = scores("")
    assert len(set(moving)) == 4 and scores("snapshot_best: 'loss'") == [moving[0]] * 4


def test_test_iter_0_turns_a_test_off(job):
    log = job.train("--set=test_iter: [0, 2]")
    assert set(re.findall(r"Testing net \(#(\d)", log)) == {"1"}


def test_a_last_batch_that_the_net_cannot_take_is_named(job):
    job.train()
    fixed = layer("Reshape", "conv", "conv", "reshape_param { shape { dim: [4, -1] } }")
    job.edit("net.prototxt", 'layer { name: "scores"', fixed + 'layer { name: "scores"')
    assert "23 records leave a last batch of 3" in job.error(*TEST)


def test_a_global_batch_gives_one_score_on_any_ranks(job):
    job.train()
    words = (*TEST, "--global_batch=4", "--iterations=3")
    alone, shared = (re.findall(r"Tested \d+|Loss: .*", job.run(*words, ranks=n).stderr) for n in (1, 2))
    assert alone == shared and alone[0] == "Tested 12"


def rows_net(job, values, **options):
    with h5py.File(job.folder / "rows.h5", "w") as file:
        file.create_dataset("x", data=values, **options)
    net = layer("HDF5Data", "", "x", 'hdf5_data_param { source: "rows.h5" batch_size: 10 }')
    set_net(job, net + layer("Bias", "x", "y") + layer("EuclideanLoss", "y x", "loss"))


@pytest.mark.parametrize("value", [numpy.nan, numpy.inf])
def test_a_value_that_is_not_finite_ends_the_run_with_its_record(job, value):
    values = numpy.ones((400, 2))
    values[17, 1] = value
    rows_net(job, values)
    assert 'row 17 of rows.h5: its dataset "x" has a value that is not finite' in job.error(*TRAIN)
    floats = [job.caffe.Datum(channels=2, height=1, width=1, float_data=row) for row in values]
    job.write_records("floats", dict(enumerate(datum.SerializeToString() for datum in floats)))
    set_net(job, data_layer("floats", "x", 10) + layer("Bias", "x", "y") + layer("EuclideanLoss", "y x", "l"))
    assert 'record "00000017" of floats: it has a value that is not finite' in job.error(*TRAIN)


@pytest.mark.parametrize("file", ["rows.h5", "train_db/data.mdb"])
def test_a_file_that_is_cut_short_ends_the_run(job, file):
    if file == "rows.h5":
        rows_net(job, numpy.ones((1000, 50)))
    with job.start(job.command(*TRAIN, *ENDLESS)) as running:
        os.truncate(job.folder / file, (job.folder / file).stat().st_size - 5000)
        assert re.search(rf"error: .*(row|record) .*{file}.* truncated", running.finish(1))


def test_a_compression_that_cannot_be_read_is_named(job):
    rows_net(job, numpy.ones((40, 64)), compression="lzf")
    assert 'is compressed with "lzf"' in job.error(*TRAIN)


def test_a_label_must_be_a_whole_number(job):
    write_arrays_as_records(job, "masks", numpy.tile([0, 255], 8).reshape(4, 1, 2, 2))

    def net(scale):
        scores = layer("Tile", "y", "x", "tile_param { tiles: 2 }")
        return (
            data_layer("masks", "y", 2, f"scale: {scale}") + scores + layer("SoftmaxWithLoss", "x y", "loss")
        )

    message = job.error(*trial(job, net(1 / 256)))
    assert 'the label 0.996094 in record "00000000" of masks is not a whole number' in message
    job.run(*trial(job, net(0.00392156)))


def test_pytorchs_mean_and_deviation_are_refused_for_bytes(job):
    job.edit("net.prototxt", "mean_value: 128", "mean_value: 0.45 std_value: 0.225")
    assert "are for pixels from 0 to 255" in job.error(*TRAIN)


INPUT = 'layer { name: "data" type: "Input" top: "data" input_param { shape { dim: [1, 3, 6, 6] } } }\n'


@pytest.fixture
def photos(job):
    write_classes(job, "photos", ["ant", "bee", "cat", "dog", "eel"], each=2)
    job.run("convert_imageset", "--overwrite", "photos", "train_db")
    job.train()
    net = (job.folder / "net.prototxt").read_text()
    body = net[net.index('layer { name: "conv"') : net.index('layer { name: "loss"')]
    (job.folder / "deploy.prototxt").write_text(INPUT + body)
    plain = job.caffe.NetParameter.FromString((job.folder / WEIGHTS).read_bytes())
    plain.DiscardUnknownFields()
    (job.folder / "caffes.caffemodel").write_bytes(plain.SerializeToString())
    return job


def predict(model="deploy.prototxt", weights=WEIGHTS):
    return ("learner", "predict", f"--model={model}", f"--weights={weights}", "--images=photos", "--top_k=5")


def scores(job, *words):
    return [line.split(",")[3::2] for line in job.run(*words).stdout.splitlines()[1:]]


def test_predict_chooses_among_results_only_where_that_is_clear(photos):
    net = (photos.folder / "net.prototxt").read_text()
    expected = scores(photos, *predict("net.prototxt"))
    other = layer("Power", "scores", "other", "power_param { scale: 3 }")
    (photos.folder / "net.prototxt").write_text(
        net + other + layer("SoftmaxWithLoss", "other label", "l", "loss_weight: 0.3")
    )
    assert scores(photos, *predict("net.prototxt")) == expected
    photos.edit("net.prototxt", "loss_weight: 0.3", "")
    assert "several results (other, scores); choose one with --blob" in photos.error(*predict("net.prototxt"))
    photos.edit(
        "deploy.prototxt",
        'layer { name: "scores"',
        layer("Power", "conv", "other") + 'layer { name: "scores"',
    )
    assert "several results (other, scores)" in photos.error(*predict())


def test_predict_guesses_no_mean_and_no_size(photos):
    expected = scores(photos, *predict())
    foreign = predict(weights="caffes.caffemodel")
    assert "give --mean_value or --mean_file, and --scale" in photos.error(*foreign)
    for size in ("8x8", "8"):
        assert scores(photos, *foreign, "--mean_value=128", "--scale=0.01", f"--resize={size}") == expected
    photos.edit("net.prototxt", "test_db", "gone_db")
    assert "give --resize" in photos.error(*predict("net.prototxt", "caffes.caffemodel"))
    own = scores(photos, *predict("net.prototxt"))
    assert scores(photos, *predict("net.prototxt", "caffes.caffemodel"), "--resize=8x8") == own
    photos.edit("deploy.prototxt", "6, 6", "7, 7")
    assert "tested on 6x6; say how to get that size with --resize" in photos.error(*predict(), "--blob=conv")


def test_class_names_must_be_as_many_as_the_classes(photos):
    (photos.folder / "names.txt").write_text("ant\nbee\ncat\ndog\n")
    for words in (predict(), (*TEST, "--per_class")):
        assert 'has 4 class names, but "scores" has scores for 5' in photos.error(
            *words, "--labels=names.txt"
        )


def test_an_accuracy_says_which_images_it_leaves_out(photos):
    write_classes(photos, "photos", ["fox"], each=3)
    (photos.folder / "photos/ant/0.png").write_bytes(b"")
    (photos.folder / "photos/bee/0.png").rename(photos.folder / "photos/0.png")
    assert (
        "leaves out 5 of the 13 images: 1 cannot be read, and 1 have no label, and 3 have labels that are "
        "not among the net's classes (fox)"
    ) in photos.run(*predict(), ranks=2).stderr


@pytest.mark.parametrize(("batch", "ranks"), [(1, 1), (4, 2), (13, 1)])
def test_a_whole_test_counts_each_label_once_whatever_is_ignored(job, batch, ranks):
    scores = numpy.random.default_rng(0).normal(size=(13, 3))
    labels = numpy.array([9, 9, 9, 9, 0, 1, 2, 9, 0, 0, 1, 2, 2])
    save_arrays(job, x=scores, label=labels)
    net = arrays_layer("x label", batch) + layer(
        "Accuracy", "x label", "all each", "accuracy_param { ignore_label: 9 }"
    )
    net += layer("SoftmaxWithLoss", "x label", "loss", "loss_param { ignore_label: 9 }")
    log = job.run(*trial(job, net), ranks=ranks).stderr
    scores, labels = scores[labels != 9], labels[labels != 9]
    hits = scores.argmax(1) == labels
    loss = numpy.mean(numpy.log(numpy.exp(scores).sum(1)) - scores[range(8), labels])
    expected = [loss, hits.mean(), *(hits[labels == each].mean() for each in range(3)), loss]
    assert [float(value) for value in re.findall(r"\] (?:Loss:|\w+ =) (\S+)", log)] == pytest.approx(
        expected, 1e-5
    )


def test_sources_of_other_lengths_are_not_scored_in_part(job):
    net = data_layer("train_db", "a first", 4) + data_layer("test_db", "b second", 4)
    assert "does not end together with the first data layer, which has 50" in job.error(*trial(job, net))


def test_weights_that_are_not_finite_are_not_scored(job):
    job.train()
    weights = job.caffe.NetParameter.FromString((job.folder / WEIGHTS).read_bytes())
    next(each for each in weights.layer if each.name == "scores").blobs[0].data[3] = float("nan")
    (job.folder / WEIGHTS).write_bytes(weights.SerializeToString())
    assert 'layer "scores" has weights that are not finite' in job.error(*TEST)


def test_damage_with_a_period_is_found(job):
    job.write_records("train_db", {i: job.datum(0) if i % 2 else b"\xff\xff\xff" for i in range(2000)})
    assert "above the solver's max_damaged" in job.error(*TRAIN)


def test_a_best_score_of_other_data_is_not_the_one_to_beat(job):
    best = "--set=snapshot_best: 'loss' base_lr: 0"
    job.train(best)
    job.write_records("test_db", {i: job.datum((i + 2) % 5, seed=i) for i in range(23)})
    log = job.train("--snapshot=auto", best + " max_iter: 9")
    assert (
        "small_best.caffemodel" in log and (job.folder / "out/small_earlier_1/small_best.caffemodel").exists()
    )


def test_predict_resizes_as_an_image_data_layer_says(job):
    write_classes(job, "photos", ["ant"])
    (job.folder / "list.txt").write_text("photos/ant/0.png 0\n")
    net = layer(
        "ImageData",
        "",
        "x label",
        'image_data_param { source: "list.txt" batch_size: 1 new_height: 4 new_width: 4 }',
    )
    net += layer("Convolution", "x", "y", "convolution_param { num_output: 1 kernel_size: 1 } loss_weight: 1")
    set_net(job, net)
    job.train()
    job.edit("net.prototxt", ": 4", ": 6")
    words = (
        "predict",
        "--model=net.prototxt",
        "--weights=out/small_iter_3.caffemodel",
        "--images=photos",
        "--blob=y",
    )
    assert "Writing the 36 values" in job.run("learner", *words).stderr
