import os
import re

import pytest
from conftest import TRAIN


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        (
            "solver",
            "base_lr",
            "base_lrr",
            ':2: SolverParameter has no field "base_lrr"; did you mean "base_lr"?',
        ),
        ("net", "kernel_size", "kernel_sise", ':9: ConvolutionParameter has no field "kernel_sise"; did you'),
        ("net", '"ReLU"', '"RelU"', ':10: layer "relu": unknown layer type "RelU"; did you mean "ReLU"?'),
        (
            "net",
            'bottom: "data"',
            'bottom: "date"',
            ':8: layer "conv": the bottom "date" is not the top of an',
        ),
        ("net", "kernel_size: 3", "kernel_size: 7", ':8: layer "conv": its kernel spans 7 values, but its'),
        ("net", '"test_db"', '"lost"', ':7: layer "data": the database "lost" does not exist in the working'),
    ],
)
def test_a_mistake_in_a_file_gives_one_message(job, ranks, file, old, new, message):
    job.edit(f"{file}.prototxt", old, new)
    assert job.error(*TRAIN, ranks=ranks).startswith(f"{file}.prototxt{message}")


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("database", ["train_db", "test_db"])
def test_a_label_outside_the_classes_names_its_record(job, ranks, database):
    job.write_records(database, {17: job.datum(label=5)})
    message = job.error(*TRAIN, ranks=ranks)
    assert message.startswith(
        f'net.prototxt:14: layer "loss": the label 5 in record "00000017" of {database} is outside the 5'
    )
    assert ("(on rank 1, host " in message) == (ranks == 3)
    assert [path.name for path in (job.folder / "out").iterdir()] == ["small_run"]


def test_a_damaged_record_is_named_and_skipped_alike_on_any_ranks(job):
    job.write_records("train_db", {0: b"\xff\xff\xff", 40: job.datum(1)[:-9]})
    results = []
    for ranks in (1, 3):
        log = job.train("--global_batch=12", "--set=max_damaged: 0.05", ranks=ranks)
        assert set(re.findall(r'record "(\d+)" of train_db: .* It is skipped', log)) == {
            "00000000",
            "00000040",
        }
        results.append(job.weights("out/small_iter_6.caffemodel"))
    assert results[1] == pytest.approx(results[0], abs=1e-5)


@pytest.mark.parametrize("ranks", [1, 2])
def test_too_many_damaged_records_end_the_job(job, ranks):
    job.write_records("train_db", dict.fromkeys(range(40, 46), b"\xff\xff\xff"))
    message = job.error(*TRAIN, ranks=ranks)
    assert 'layer "data": record "00000040" of train_db: it is not a Datum' in message
    assert "Of 50 records that were tried, 6 cannot be read, which is above" in message


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("crop_size: 6 mirror", "crop_size: 9 mirror", "crop_size 9 is larger than the 3x8x8 records"),
        ("mean_value: 128", "mean_value: [1, 2]", "there are 2 mean values for 3 channels"),
        ("mean_value: 128", 'mean_file: "net.prototxt"', "is a net, where a .binaryproto was expected"),
        ('"train_db"', '"."', "is not an LMDB or a LevelDB: it has no data.mdb"),
        ('"train_db"', '"solver.prototxt"', "solver.prototxt is not an LMDB"),
        ('top: "loss"', 'top: "loss" loss_param { label_smoothing: 1 }', "at least 0 and below 1"),
        ('"SoftmaxWithLoss"', '"Accuracy"', "the training net has no loss layer"),
        ("batch_size: 12", "batch_size: 2000000000", "exceeds the limit of 2147483647 values"),
    ],
)
def test_other_mistakes_in_a_net(job, old, new, message):
    job.edit("net.prototxt", old, new)
    assert message in job.error(*TRAIN)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("lr_policy: 'cosinus'", '--set: lr_policy is "cosinus"; it must be one of'),
        ("stepsize: 0", "needs a stepsize of at least 1"),
        ("warmup_iter: 5 rampup_interval: 5", "both set a warm-up; keep one"),
        ("larc: true local_lr_auto: true", "both set each blob's learning rate"),
        ("larc_policy: 'cut'", 'larc_policy is "cut"'),
        ("momentum_policy: 'up'", 'momentum_policy is "up"'),
        ("min_lr: -1", "min_lr is -1; it must be at least 0"),
        ("type: 'adam'", 'type is "adam"; it must be one of SGD, Nesterov'),
        ("type: 'AdaGrad'", "AdaGrad does not use momentum"),
        ("type: 'Adam' delta: 0", "delta is 0; it must be above 0"),
        ("base_lr: 1e20", "training diverged in step"),
        ("snapshot_prefix: 'net.prototxt/x'", "cannot make the folder net.prototxt"),
        ("test_net: ['net.prototxt', 'net.prototxt']", "2 test nets and 1 test_iter values"),
    ],
)
def test_mistakes_in_a_solver(job, fields, message):
    assert message in job.error(*TRAIN, "--set", fields)


def test_a_database_that_is_damaged_or_cut_short(job):
    with open(job.folder / "train_db/data.mdb", "r+b") as file:
        file.seek(-4096, os.SEEK_END)
        file.write(bytes(4096))
    assert "data.mdb is damaged" in job.error(*TRAIN)
    os.truncate(job.folder / "train_db/data.mdb", 4 * 4096)
    assert "data.mdb is truncated" in job.error(*TRAIN)


def test_weights_and_snapshots_that_do_not_fit(job):
    job.train()
    model, state = "out/small_iter_6.caffemodel", "out/small_iter_6.solverstate"
    assert "where a .solverstate was expected" in job.error(*TRAIN, "--snapshot", model)
    assert state in job.error(*TRAIN, "--weights", state)
    assert "where a prototxt was expected" in job.error("learner", "--solver", model)
    (job.folder / "short").write_bytes((job.folder / model).read_bytes()[:900])
    assert "truncated" in job.error(*TRAIN, "--weights=short")
    job.edit("net.prototxt", "num_output: 5", "num_output: 6")
    assert 'layer "scores": its blob 0 has shape 6x64, but 5x64 in' in job.error(*TRAIN, "--weights", model)


def test_an_absent_gpu_names_the_way_out(job):
    no_gpu = {"env": os.environ | {"CUDA_VISIBLE_DEVICES": ""}}
    assert "--device cpu" in job.error(*TRAIN, "-gpu", "0", **no_gpu)
    assert "--device cpu" in job.error(*TRAIN, "--set", "solver_mode: GPU", **no_gpu)
    assert "Optimization Done." in job.train("--set", "solver_mode: GPU", "--gpu=0", "--device=cpu", **no_gpu)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "no command was given"),
        (["trian"], 'did you mean "train"?'),
        (["train"], "--solver is required"),
        (["--solvr=x"], 'did you mean "solver"?'),
        (["--solver"], "--solver needs a value"),
        (["--solver=x", "--threads=many"], "--threads takes a value of type int32"),
        (["--solver=x", "--batch_size=0"], "--batch_size is 0"),
        (["--solver=x", "--json"], "--json does not apply"),
        (["--solver=x", "--weights=a", "--snapshot=b"], "not both"),
        (["plan", "--model=net.prototxt", "--input_shape=3by8"], "--input_shape"),
    ],
)
def test_wrong_usage_has_status_2(job, words, message):
    assert message in job.error("learner", *words, status=2)


def test_wrong_usage_is_said_once_under_mpirun(job):
    assert "unknown flag --nope" in job.error("learner", "--nope", status=2, ranks=2)
