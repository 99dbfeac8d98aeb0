"""Things that belong together stay together: labels and names, images and masks, weights and words."""

import csv
import re
import shutil

import h5py
import numpy
import pytest
from annotated import (
    blobs_of,
    data_layer,
    figures_in,
    layer,
    losses_in,
    set_net,
    write_arrays_as_records,
    write_classes,
)
from conftest import TRAIN
from PIL import Image

CLASSES = ["ant", "bee", "cat", "dog", "eel"]
WEIGHTS = "out/small_iter_6.caffemodel"
TEST = ("learner", "test", "--model=net.prototxt", f"--weights={WEIGHTS}")


def convert(job, name, classes, *flags):
    write_classes(job, f"{name}_photos", classes)
    job.run("convert_imageset", "--overwrite", *flags, f"{name}_photos", f"{name}_db")


def test_a_validation_set_that_lacks_a_class_is_matched_by_name(job):
    convert(job, "train", CLASSES)
    convert(job, "test", CLASSES[1:], "--labels=train_db")
    expected = re.findall("Test net output.*", job.train())
    score = figures_in(job.run(*TEST).stderr)
    job.run("convert_imageset", "--overwrite", "test_photos", "test_db")
    assert (job.folder / "test_db/labels.txt").read_text().split() == CLASSES[1:]
    assert re.findall("Test net output.*", job.train()) == expected
    assert figures_in(job.run(*TEST).stderr) == score
    done = job.run("learner", "predict", *TEST[2:], "--images=test_photos")
    assert sorted(list(csv.reader(done.stdout.splitlines()))[1][2::2]) == CLASSES
    assert figures_in(done.stderr)["accuracy"] == score["accuracy"]


def test_a_tested_class_that_training_lacks_is_refused(job):
    convert(job, "train", CLASSES[:4])
    job.train("--set=test_iter: 0")
    convert(job, "test", CLASSES[1:])
    assert 'classes that are not in train_db: "eel"' in job.error(*TRAIN)
    assert 'classes that are not in the weights: "eel"' in job.error(*TEST)


@pytest.mark.parametrize("start", ["--snapshot=out/small_iter_6.solverstate", f"--weights={WEIGHTS}"])
def test_further_training_keeps_the_numbers_of_its_weights(job, start):
    convert(job, "train", CLASSES)
    job.train()
    more = (start, "--set=max_iter: 8 snapshot_prefix: 'more/small'")
    job.train(*more)
    expected = job.weights("more/small_iter_8.caffemodel")
    (job.folder / "names.txt").write_text("\n".join(reversed(CLASSES)))
    job.run("convert_imageset", "--overwrite", "--labels=names.txt", "train_photos", "train_db")
    job.train(*more)
    assert job.weights("more/small_iter_8.caffemodel") == expected


def paired_net(first="", second="", more=("", "")):
    net = data_layer("images", "x", 4, first, more[0]) + data_layer("masks", "y", 4, second, more[1])
    return net + layer("Bias", "x", "z") + layer("EuclideanLoss", "z y", "loss")


@pytest.fixture
def twins(job):
    for name in ("images", "masks"):
        write_arrays_as_records(job, name, numpy.random.default_rng(0).integers(0, 256, (13, 1, 12, 12)))
    return job


@pytest.mark.parametrize("ranks", [1, 2])
def test_an_image_and_its_mask_share_their_order_crop_and_mirror(twins, ranks):
    draws = "crop_size: 8 mirror: true pad: 1"
    set_net(twins, paired_net(draws, draws, ("shuffle: true", "")))
    assert losses_in(twins.train(ranks=ranks)) == [0] * 4


def test_pairs_that_would_not_fit_are_refused(twins):
    set_net(twins, paired_net("mirror: true"))
    assert '"images", which get a mirror, with those of "masks", which get neither' in twins.error(*TRAIN)
    write_arrays_as_records(twins, "masks", numpy.zeros((14, 1, 12, 12)))
    set_net(twins, paired_net())
    assert 'pairs the 13 records of "images" with the 14 of "masks"' in twins.error(*TRAIN)


def test_sets_that_are_joined_along_the_batch_are_not_pairs(job):
    net = data_layer("train_db", "a labels_a", 4, "mirror: true") + data_layer("test_db", "b labels_b", 4)
    for bottoms, top in (("a b", "x"), ("labels_a labels_b", "labels")):
        net += layer("Concat", bottoms, top, "concat_param { axis: 0 }")
    net += layer("InnerProduct", "x", "y", "inner_product_param { num_output: 5 }")
    set_net(job, net + layer("SoftmaxWithLoss", "y labels", "loss"))
    assert losses_in(job.train()) == pytest.approx([numpy.log(5)] * 4, 1e-5)


@pytest.mark.parametrize(("form", "ending"), [("BINARYPROTO", ""), ("HDF5", ".h5")])
def test_weights_carry_their_vocabulary(job, form, ending):
    for name in ("train.txt", "text.txt"):
        (job.folder / name).write_text("the cat sat\nthe dog sat down\n" * 4)
    given = 'source: "text.txt" vocabulary: "train.txt" batch_size: 2 steps: 3'
    net = layer("TextData", "", "words following", f"text_data_param {{ {given} }}")
    net += layer(
        "Embed", "words", "x", 'embed_param { input_dim: 9 num_output: 9 weight_filler { type: "xavier" } }'
    )
    net += layer("SoftmaxWithLoss", "x following", "loss", "softmax_param { axis: 2 }")
    set_net(job, net, f"base_lr: 1 snapshot_format: {form}")
    job.train()
    weights = f"--weights=out/small_iter_3.caffemodel{ending}"
    more = "--set=max_iter: 4 snapshot_prefix: 'more/small'"

    def results():
        tested = figures_in(job.run("learner", "test", "--model=net.prototxt", weights).stderr)
        resumed = job.train(f"--snapshot=out/small_iter_3.solverstate{ending}", more)
        return tested, losses_in(resumed), losses_in(job.train(weights, more))

    expected = results()
    (job.folder / "train.txt").write_text("down down down dog dog a cat sat the\n")
    assert results() == expected
    job.edit("net.prototxt", "steps: 3", "steps: 3 tokens: CHARACTERS")
    assert "trained with SPACED" in job.error("learner", "test", "--model=net.prototxt", weights)


@pytest.mark.parametrize("ending", ["", ".h5"])
def test_optimizer_state_goes_to_layers_by_name(job, ending):
    def head(name, weight):
        net = layer("InnerProduct", "x", name, "inner_product_param { num_output: 5 }")
        return net + layer("SoftmaxWithLoss", f"{name} label", f"loss_{name}", f"loss_weight: {weight}")

    def weights_of(name):
        with h5py.File(job.folder / name) as file:
            return {key: file["data"][key]["0"][:].tolist() for key in file["data"]}

    data = data_layer("train_db", "x label", 4, "scale: 0.01")
    set_net(job, data + head("a", 1) + head("b", 0.1), "base_lr: 0.01 type: 'Adam' momentum: 0.9")
    job.train(f"--set=max_iter: 1 snapshot_format: {'HDF5' if ending else 'BINARYPROTO'}")
    resume = (f"--snapshot=out/small_iter_1.solverstate{ending}", "--set=snapshot_format: HDF5")
    job.train(*resume)
    expected = weights_of("out/small_iter_3.caffemodel.h5")
    (job.folder / "net.prototxt").write_text(data + head("b", 0.1) + head("a", 1))
    job.train(*resume)
    assert weights_of("out/small_iter_3.caffemodel.h5") == expected


def test_a_resumed_rate_follows_the_solver_as_it_is_now(job):
    job.edit("solver.prototxt", '"step" stepsize: 4', '"multistep" stepvalue: [1, 2]')
    job.train()
    rates = {}
    for steps in ("[8, 10]", "[1, 2, 3, 4]"):
        log = job.train("--snapshot=out/small_iter_6.solverstate", f"--set=max_iter: 11 stepvalue: {steps}")
        rates[steps] = [float(rate) for rate in re.findall(r"lr = (\S+)", log)]
    assert rates == {"[8, 10]": [0.02, 0.01, 0.005], "[1, 2, 3, 4]": [0.00125] * 3}


@pytest.mark.parametrize(("old", "field"), [("gamma: 0.5", "needs a gamma"), ("base_lr: 0.02", "no base_lr")])
def test_a_field_whose_absence_would_stop_the_learning_is_asked_for(job, old, field):
    job.edit("solver.prototxt", old, "")
    assert field in job.error(*TRAIN)


@pytest.mark.parametrize("flags", ["--gray --encoded", "--encoded", "--resize_shorter=6"])
def test_a_bare_data_file_gives_what_its_folder_does(job, flags):
    write_classes(job, "photos", CLASSES[:2])
    for path in job.folder.glob("photos/*/*") if flags == "--encoded" else ():
        Image.open(path).convert("L").save(path)
    job.run("convert_imageset", *flags.split(), "photos", "db")
    (job.folder / "bare").mkdir()
    shutil.copy(job.folder / "db/data.mdb", job.folder / "bare")
    whole, bare = (blobs_of(job, data_layer(name, "x", 8), ["x"])[0] for name in ("db", "bare"))
    assert whole.shape[1] == (1 if "gray" in flags else 3) and bare.tolist() == whole.tolist()
    assert job.run("inspect_db", "bare").stdout == job.run("inspect_db", "db").stdout


@pytest.mark.parametrize("first", [(), ("--val_db=held_out",)])
def test_no_earlier_split_is_left_to_overlap_the_training_set(job, first):
    write_classes(job, "photos", CLASSES[:2], each=8)
    job.run("convert_imageset", "--val_fraction=0.5", *first, "photos", "db")
    for flags in ((), ("--val_fraction=0.5", "--seed=1", "--val_db=other")):
        assert "is from an earlier split" in job.error(
            "convert_imageset", "--overwrite", *flags, "photos", "db"
        )
    job.run("convert_imageset", "--overwrite", "--val_fraction=0.5", "--seed=1", *first, "photos", "db")


def test_a_validation_set_of_its_own_may_have_the_same_file_names(job):
    write_classes(job, "photos", CLASSES[:2])
    for name in ("db", "db_val", "db"):
        job.run("convert_imageset", "--overwrite", "photos", name)
    assert len(job.records("db")) == 8


def test_pixels_that_are_a_target_are_paired_wherever_they_have_been(twins):
    flat = layer("Flatten", "a", "x") + layer("Flatten", "b", "y") + layer("EuclideanLoss", "x y", "loss")
    set_net(twins, data_layer("images", "a", 4, "mirror: true") + data_layer("masks", "b", 4) + flat)
    assert "which get a mirror" in twins.error(*TRAIN)
    both = "".join(data_layer("images", top, 4, "mirror: true", "shuffle: true") for top in "ab")
    set_net(twins, both + flat)
    assert losses_in(twins.train()) == [0] * 4
    net = "".join(
        data_layer(source, top, 4, "mirror: true") for source, top in (("images", "a"), ("masks", "b"))
    )
    net += layer("Concat", "a a", "x", "concat_param { axis: 0 }")
    net += layer("Tile", "b", "y", "tile_param { axis: 0 tiles: 2 }")
    set_net(twins, net + layer("EuclideanLoss", "x y", "loss"))
    assert losses_in(twins.train()) == [0] * 4


def test_a_masks_classes_are_not_blended(twins):
    write_arrays_as_records(twins, "masks", 2 * numpy.random.default_rng(0).integers(2, size=(13, 1, 12, 12)))
    resize = "resize_param { height: 7 width: 7 }"
    net = data_layer("images", "x", 4, resize) + data_layer("masks", "y", 4, resize)
    net += layer("Convolution", "x", "scores", "convolution_param { num_output: 3 kernel_size: 1 }")
    set_net(twins, net + layer("SoftmaxWithLoss", "scores y", "loss"))
    assert "resizing would blend them" in twins.error(*TRAIN)
    twins.edit("net.prototxt", "width: 7", "width: 7 interp_mode: NEAREST")
    twins.train()


@pytest.mark.parametrize("fault", ["none", "gaps", "shuffle"])
def test_pairs_that_are_out_of_step_are_refused(job, fault):
    for name, broken in (("images", 1), ("masks", 6)):
        write_classes(job, name, ["all"], each=8)
        if fault == "gaps":
            (job.folder / name / f"all/{broken}.png").write_bytes(b"")
        order = "--shuffle" if (fault, name) == ("shuffle", "masks") else "--noshuffle"
        job.run("convert_imageset", "--skip_broken", order, name, f"{name}_db")
    net = data_layer("images_db", "x", 2) + data_layer("masks_db", "y", 2)
    set_net(job, net + layer("EuclideanLoss", "x y", "loss"))
    if fault == "none":
        assert losses_in(job.train()) == [0] * 4
    else:
        assert "which is a different sample" in job.error(*TRAIN)


def test_weights_carry_the_preprocessing_of_the_input_and_not_of_the_target(twins):
    net = data_layer("masks", "y", 4, "scale: 0.004") + data_layer("images", "x", 4, "mean_value: 128")
    net += layer("Convolution", "x", "out", "convolution_param { num_output: 1 kernel_size: 1 }")
    set_net(twins, net + layer("EuclideanLoss", "out y", "loss"))
    twins.train()
    write_classes(twins, "photos", ["any"], side=12)
    deploy = layer("Input", "", "x", "input_param { shape { dim: [1, 1, 12, 12] } }")
    (twins.folder / "deploy.prototxt").write_text(deploy + net[net.index('layer { name: "Conv') :])
    for model in ("deploy.prototxt", "net.prototxt"):
        words = (f"--model={model}", "--weights=out/small_iter_3.caffemodel", "--images=photos")
        assert "minus 128; times 1" in twins.run("learner", "predict", *words).stderr


def test_a_second_head_does_not_get_the_first_ones_names(job):
    convert(job, "train", CLASSES)
    convert(job, "test", ["v", "w", "x", "y", "z"])
    net = (
        data_layer("train_db", "x kind", 4)
        + data_layer("test_db", "same colour", 4)
        + layer("Silence", "same", "")
    )
    for name in ("kind", "colour"):
        net += layer("InnerProduct", "x", f"{name}s", "inner_product_param { num_output: 5 }")
        net += layer("SoftmaxWithLoss", f"{name}s {name}", f"{name}_loss")
    set_net(job, net)
    job.train()
    words = (
        "predict",
        "--model=net.prototxt",
        "--weights=out/small_iter_3.caffemodel",
        "--images=train_photos",
    )
    for blob, names in (("kinds", CLASSES), ("colours", list("01234"))):
        table = job.run("learner", *words, f"--blob={blob}", "--top_k=5").stdout
        assert sorted(list(csv.reader(table.splitlines()))[1][2::2]) == names


def test_folders_called_by_numbers_are_not_matched_with_bare_labels(job):
    convert(job, "train", ["1", "10", "2"])
    assert "are numbers that differ from their labels" in job.error(*TRAIN)
    shutil.rmtree(job.folder / "train_photos")
    convert(job, "train", list("01234"))
    job.train()


def test_a_data_file_that_replaces_another_keeps_its_own_names(job):
    convert(job, "train", CLASSES)
    convert(job, "test", CLASSES[:2])
    shutil.copy(job.folder / "train_db/data.mdb", job.folder / "test_db")
    assert "eel" in job.run("inspect_db", "test_db").stdout


def text_layers(test_settings, train_settings=""):
    learned = layer("Bias", "words", "z", "loss_weight: 1")
    return (
        "".join(
            layer(
                "TextData",
                "",
                "words following",
                f"include {{ phase: {phase} }} text_data_param {{ batch_size: 1 steps: 3 {given} }}",
            )
            for phase, given in (
                ("TRAIN", f'source: "a.txt" vocabulary: "a.txt" {train_settings}'),
                ("TEST", test_settings),
            )
        )
        + learned
    )


def test_a_test_net_numbers_its_words_as_training_does(job):
    (job.folder / "a.txt").write_text("a a a b b c\n")
    (job.folder / "b.txt").write_text("c c b\n")
    set_net(job, text_layers('source: "b.txt" vocabulary: "b.txt"'), "test_iter: 1 test_interval: 9")
    assert re.findall(r"Test net output #\d: following = (\d)", job.train()) == ["4", "4", "3"]


def test_a_written_vocabulary_replaces_no_text_and_keeps_an_earlier_list(job):
    (job.folder / "a.txt").write_text("a a a b b c\n")
    (job.folder / "b.txt").write_text("c c b\n")
    set_net(job, text_layers('source: "b.txt"', 'vocabulary_output: "b.txt"'))
    assert "b.txt, which is not a list of words" in job.error(*TRAIN)
    assert (job.folder / "b.txt").read_text() == "c c b\n"
    (job.folder / "b.txt").write_text("<eos>\n<unk>\nold\n")
    job.train()
    job.train()
    assert [path.read_text().split()[2:] for path in sorted(job.folder.glob("b.txt*"))] == [
        list("abc"),
        ["old"],
    ]


def test_a_tables_columns_follow_those_of_training(job):
    (job.folder / "a.csv").write_text("t,low,high\n1,1,100\n2,2,200\n")
    (job.folder / "b.csv").write_text("t,high,low\n1,300,3\n2,400,4\n")
    net = "".join(
        layer(
            "CSVData",
            "",
            "x y",
            f'include {{ phase: {phase} }} csv_data_param {{ source: "{name}.csv" window: 1 batch_size: 1 }}',
        )
        for phase, name in (("TRAIN", "a"), ("TEST", "b"))
    )
    net += layer("Bias", "x", "z", "loss_weight: 1") + layer("Silence", "y", "")
    set_net(job, net, "test_iter: 1 test_interval: 9")
    assert re.findall(r"Test net output #\d: z = (\d+)", job.train()) == ["3", "300"]
    log = job.run("learner", "test", "--model=net.prototxt", "--weights=out/small_iter_3.caffemodel").stderr
    assert re.findall(r"\] z = (\d+)", log) == ["3", "300"]


def test_labels_that_nothing_reads_need_not_match(job):
    convert(job, "train", CLASSES[:2])
    convert(job, "test", CLASSES[2:])
    net = "".join(
        data_layer(f"{phase.lower()}_db", "x label", 4).replace(
            "layer {", f"layer {{ include {{ phase: {phase} }}"
        )
        for phase in ("TRAIN", "TEST")
    )
    net += layer("Silence", "label", "") + layer("Bias", "x", "y") + layer("EuclideanLoss", "y x", "loss")
    set_net(job, net, "test_iter: 1 test_interval: 9")
    assert "Test net output #0: loss = 0 " in job.train()
