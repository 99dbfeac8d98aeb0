"""Old files, the forks' files and the other solvers give what their plain equivalents do."""

import json
import re
import struct

import pytest

V1_NET = """name: "Small"
layers { name: "data" type: DATA top: "data" top: "label" include { phase: TRAIN }
  transform_param { mean_value: 128 }
  data_param { source: "train_db" backend: LMDB batch_size: 12 crop_size: 6 mirror: true scale: 0.01 } }
layers { name: "conv" type: CONVOLUTION bottom: "data" top: "conv" blobs_lr: 1 blobs_lr: 2 weight_decay: 0
  convolution_param { num_output: 4 kernel_size: 3 weight_filler { type: "xavier" } } }
layers { name: "relu" type: RELU bottom: "conv" top: "conv" }
layers { name: "drop" type: DROPOUT bottom: "conv" top: "conv" }
layers { name: "scores" type: INNER_PRODUCT bottom: "conv" top: "scores"
  inner_product_param { num_output: 5 weight_filler { type: "xavier" } } }
layers { name: "loss" type: SOFTMAX_LOSS bottom: "scores" bottom: "label" top: "loss" }
"""
FINAL = "out/small_iter_6.caffemodel"
NORMALISE = 'layer { name: "norm" type: "BatchNorm" bottom: "conv" top: "conv" batch_norm_param { %s } }\n'
SCALE = 'layer { name: "scale" type: "Scale" bottom: "conv" top: "conv" scale_param { bias_term: true } }\n'
RELU = 'layer { name: "relu"'


def losses(log):
    return re.findall(r"Iteration \d+.*, loss = (\S+)", log)


def test_a_v1_net_trains_like_its_upgrade(job):
    job.edit("solver.prototxt", "test_iter: 3 test_interval: 3", "")
    job.edit(
        "net.prototxt", "convolution_param", "param { decay_mult: 0 } param { lr_mult: 2 } convolution_param"
    )
    job.train()
    expected = job.weights(FINAL)
    (job.folder / "net.prototxt").write_text(V1_NET)
    job.train()
    assert job.weights(FINAL) == expected
    job.edit("net.prototxt", "kernel_size: 3", "kernel_size: 3 group: 2")
    assert 'net.prototxt:6: layer "conv": group 2' in job.error("learner", "--solver", "solver.prototxt")


@pytest.mark.parametrize("kind", ["Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam", "AdamW"])
def test_each_solver_resumes_bit_for_bit(job, kind):
    momentum = 0 if kind in ("AdaGrad", "RMSProp") else 0.9
    settings = ("--set", f"type: '{kind}' momentum: {momentum} snapshot: 3")
    job.train(*settings)
    expected = job.weights(FINAL)
    (job.folder / FINAL).unlink()
    job.train(*settings, "--snapshot", "out/small_iter_3.solverstate")
    assert job.weights(FINAL) == expected != job.weights("out/small_iter_3.caffemodel")


def test_a_v0_net_is_named_as_one(job):
    (job.folder / "net.prototxt").write_text('layers { layer { name: "w" type: "conv" } }')
    assert "is a V0 net" in job.error("learner", "--solver", "solver.prototxt")


def test_only_the_flag_sets_the_training_level(job):
    job.edit("net.prototxt", RELU, 'layer { name: "deep" type: "Filter" include { min_level: 1 } }' + RELU)
    assert "give --level 1 to keep it" in job.train("--set", "train_state { level: 1 }")
    job.run("learner", "--solver", "solver.prototxt", "--level", 1, status=1)


def test_optimizer_state_of_another_kind_is_refused(job):
    job.train()
    resume = ("--snapshot", "out/small_iter_6.solverstate", "--set", "type: 'AdaGrad' momentum: 0")
    assert "optimizer state of SGD, which AdaGrad" in job.error(
        "learner", "--solver", "solver.prototxt", *resume
    )


def test_scale_bias_trains_like_a_scale_layer_and_idle_fields_are_noted_once(job):
    job.edit("net.prototxt", RELU, NORMALISE % "" + SCALE + RELU)
    plain = job.train()
    job.edit("net.prototxt", NORMALISE % "" + SCALE, NORMALISE % "scale_bias: true engine: CUDNN")
    job.edit("net.prototxt", 'name: "Small"', "default_forward_type: FLOAT16")
    forked = job.train()
    assert losses(forked) == losses(plain)
    accuracies = [re.findall(r"accuracy = (\S+)", log) for log in (plain, forked)]
    assert accuracies[0] == accuracies[1]
    assert re.findall("no effect here: (.*)", forked) == ["default_forward_type, engine"]


def test_nvidias_raw_blobs_and_old_order_load(job):
    job.edit("net.prototxt", RELU, NORMALISE % "scale_bias: true" + RELU)
    net = job.caffe.NetParameter()
    layer = net.layer.add(name="norm")
    stored = {
        "scale": [1, -2, 0.5, 2**-20],
        "bias": [0, 1, 2, 3],
        "mean": [4] * 4,
        "variance": [5] * 4,
        "factor": [1],
    }
    for values, (code, kind) in zip(stored.values(), zip("efdee", [2, 1, 0, 2, 2], strict=True), strict=True):
        blob = layer.blobs.add(raw_data_type=kind, raw_data=struct.pack(f"{len(values)}{code}", *values))
        blob.shape.dim.append(len(values))
    (job.folder / "old.caffemodel").write_bytes(net.SerializeToString())
    job.train("--weights", "old.caffemodel", "--set", "max_iter: 0")
    saved = job.caffe.NetParameter.FromString((job.folder / "out/small_iter_0.caffemodel").read_bytes())
    blobs = next(layer.blobs for layer in saved.layer if layer.name == "norm")
    assert [list(blob.data) for blob in blobs] == [
        stored[name] for name in ("mean", "variance", "factor", "scale", "bias")
    ]


def test_the_forks_spellings_give_their_shapes(job):
    (job.folder / "fork.prototxt").write_text("""
      input: "image" input_shape { dim: [1, 2, 6, 6] } input: "clip" input_shape { dim: [1, 2, 3, 6, 6] }
      layer { type: "Pooling" bottom: "image" top: "floor"
        pooling_param { kernel_size: 3 stride: 2 ceil_mode: false } }
      layer { type: "NdConvolution" bottom: "clip" top: "flat"
        convolution_param { num_output: 1 kernel_shape { dim: [3, 3, 3] } pad_shape { dim: [0, 1, 0] } } }""")
    blobs = json.loads(job.run("learner", "plan", "--model", "fork.prototxt", "--json").stdout)["blobs"]
    assert (blobs["floor"], blobs["flat"]) == ([1, 2, 2, 2], [1, 1, 6, 4])


@pytest.mark.parametrize("settings", ["", "video_data_param { new_length: 6 }"])
def test_a_refusal_lists_all_that_is_unsupported(job, settings):
    more = f'layer {{ name: "own" type: "Filter" }} layer {{ name: "clip" type: "VideoData" {settings} }} '
    job.edit("net.prototxt", RELU, more + RELU)
    log = job.run("learner", "--solver", "solver.prototxt", status=1).stderr
    assert 'the type Filter in "own": shapes cannot depend on the data' in log
    assert 'the type VideoData in "clip"' in log


def test_an_index_outside_an_embedding_names_its_record(job):
    embed = 'name: "e" type: "Embed" bottom: "label" top: "e" embed_param { input_dim: 4 num_output: 2 }'
    job.edit("net.prototxt", RELU, f"layer {{ {embed} }} {RELU}")
    message = job.error("learner", "--solver", "solver.prototxt")
    assert re.search(r'layer "e": the index 4 in .*00000004.* is outside its input_dim, 0 to 3', message)


def test_weights_in_the_wrong_form_are_named(job):
    job.train()
    (job.folder / "pointer.caffemodel").write_text(
        "version https://git-lfs.github.com/spec/v1\noid sha256:0\n"
    )
    for name, cause in [
        ("pointer.caffemodel", "git lfs pull"),
        ("out/small_iter_6.solverstate", "--snapshot"),
    ]:
        assert cause in job.error("learner", "--solver", "solver.prototxt", "--weights", name)


def test_files_in_each_others_place_are_named(job):
    job.train()
    (job.folder / "empty.caffemodel").touch()
    (job.folder / "cut.caffemodel").write_bytes((job.folder / FINAL).read_bytes()[:-300])
    train = ("--solver", "solver.prototxt")
    for words, cause in [
        (("--solver", "net.prototxt"), "is a net, where a solver was expected"),
        (("--solver", FINAL), "is a .caffemodel, where a prototxt was expected"),
        (("plan", "--model", "solver.prototxt"), "is a solver, where a net was expected"),
        ((*train, "--weights", "net.prototxt"), "is a net, where a .caffemodel was expected"),
        ((*train, "--snapshot", FINAL), "this kind of file to --weights"),
        ((*train, "--weights", "empty.caffemodel"), "empty"),
        ((*train, "--weights", "cut.caffemodel"), "truncated"),
    ]:
        assert cause in job.error("learner", *words)


def test_fine_tuning_says_where_each_layer_comes_from(job):
    job.train()
    (job.folder / FINAL).rename(job.folder / "base.caffemodel")
    job.edit("net.prototxt", 'name: "scores"', 'name: "mine"')
    log = job.train("--weights", "base.caffemodel")
    assert re.findall(r"These layers (.*)", log) == [
        "are loaded from it: conv",
        "in it are not in the net: scores",
        "start from their fillers: mine",
    ]


@pytest.mark.parametrize("path", [r"data\new\train_db", r".\\data\\new\\train_db"])
def test_windows_paths_are_found(job, path):
    job.train()
    expected = job.weights(FINAL)
    (job.folder / "data/new").mkdir(parents=True)
    (job.folder / "train_db").rename(job.folder / "data/new/train_db")
    job.edit("net.prototxt", "train_db", path)
    job.edit("solver.prototxt", "out/small", r"runs\tiny")
    job.train()
    assert job.weights("runs/tiny_iter_6.caffemodel") == expected


def test_a_scale_that_intel_folded_into_its_batch_norm_loads(job):
    job.edit("net.prototxt", RELU, NORMALISE % "" + SCALE + RELU)
    job.train()
    expected = job.weights(FINAL)
    net = job.caffe.NetParameter.FromString((job.folder / FINAL).read_bytes())
    place = [layer.name for layer in net.layer].index("scale")
    net.layer[place - 1].blobs.extend(net.layer[place].blobs)
    del net.layer[place]
    (job.folder / "folded.caffemodel").write_bytes(net.SerializeToString())
    job.train("--weights", "folded.caffemodel", "--set", "max_iter: 0")
    assert job.weights("out/small_iter_0.caffemodel") == expected


def test_force_backward_wins_over_propagate_down(job):
    job.train()
    expected = job.weights(FINAL)
    job.edit("net.prototxt", 'name: "scores"', 'name: "scores" propagate_down: false')
    job.train()
    assert job.weights(FINAL) != expected
    job.edit("net.prototxt", 'name: "Small"', "force_backward: true")
    job.train()
    assert job.weights(FINAL) == expected


def probes(log):
    return {name: float(value) for name, value in re.findall(r"(\[\w+ward\] .*): (\S+)", log)}


@pytest.mark.parametrize("ranks", [1, 2])
def test_debug_info_gives_mean_magnitudes_and_changes_nothing(job, ranks):
    settings = "max_iter: 1 test_interval: 0 weight_decay: 0 snapshot_diff: true"
    job.train("--set", settings)
    net = job.caffe.NetParameter.FromString((job.folder / "out/small_iter_1.caffemodel").read_bytes())
    expected = job.weights("out/small_iter_1.caffemodel")
    log = job.train("--set", f"{settings} debug_info: true", "--global_batch", 12, ranks=ranks)
    assert job.weights("out/small_iter_1.caffemodel") == pytest.approx(expected, abs=1e-6)
    blob = next(layer.blobs[0] for layer in net.layer if layer.name == "conv")
    first = [abs(value + diff) for value, diff in zip(blob.data, blob.diff, strict=True)]
    found = probes(log)
    assert found["[Forward] Layer conv, param blob 0 data"] == pytest.approx(
        sum(first) / len(first), rel=1e-4
    )
    assert found["[Forward] Layer loss, top blob loss data"] == pytest.approx(float(losses(log)[0]), rel=1e-4)
    assert found["[Forward] Layer data, top blob label data"] == pytest.approx(21 / 12)
    if ranks == 1:
        gradient = sum(map(abs, blob.diff)) / len(first) / 0.02
        assert found["[Backward] Layer conv, param blob 0 diff"] == pytest.approx(gradient, rel=1e-3)
