"""What a script can rely on of a net, beyond what Caffe itself shows."""

import gc
import json
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from conftest import BUILD
from python_module import ON_GPU, caffe, environment, in_own_folder, run_script  # noqa: F401

# isort: split
import python_layers
from python_nets import (
    INPUTS,
    LOSS,
    RESIDUAL,
    convolution,
    draw,
    head,
    inputs,
    layer,
    make_net,
    python,
    state_of,
    write,
)

NET = INPUTS + RESIDUAL + LOSS


def test_a_net_runs_on_the_device_of_the_mode():
    assert caffe.process.context(joins_ranks=False).is_gpu == ON_GPU


def test_views_and_blobs_outlive_their_net():
    net, twin = make_net(NET), make_net(NET)
    for each in (net, twin):
        each.forward()
        each.backward()
    view, unread, parameter = net.blobs["fc"].data, net.blobs["a"], net.params["b"][0]
    old_input = net.blobs["x"].data
    net.blobs["x"].reshape(40, 3, 6, 5)
    del net, each
    gc.collect()
    np.testing.assert_array_equal(unread.diff, twin.blobs["a"].diff)
    np.testing.assert_array_equal(parameter.data, twin.params["b"][0].data)
    del unread, parameter
    gc.collect()
    np.testing.assert_array_equal(view, twin.blobs["fc"].data)
    np.testing.assert_array_equal(old_input, twin.blobs["x"].data)


def test_a_blob_that_is_read_late_has_the_dropout_of_its_pass():
    text = (
        inputs(x=(4, 50)) + layer("Dropout", "drop", "x", "dropped") + layer("Power", "same", "dropped", "y")
    )
    net = make_net("force_backward: true " + text)
    masks = []
    for _ in range(2):
        result = net.forward()["y"].copy()
        masks.append(result != 0)
        np.testing.assert_array_equal(net.backward(y=np.ones((4, 50)))["x"], 2 * masks[-1])
        np.testing.assert_array_equal(net.blobs["dropped"].data, result)
    assert (masks[0] != masks[1]).any()


def test_a_constant_top_keeps_what_is_written_into_it():
    fillers = 'data_filler { type: "gaussian" } data_filler { value: 3 }'
    dummy = layer("DummyData", "in", "", "x y", f"dummy_data_param {{ shape {{ dim: [2, 4] }} {fillers} }}")
    net = make_net(dummy + layer("Eltwise", "sum", "x y", "sum"))
    assert (net.blobs["y"].data == 3).all()
    net.blobs["y"].data[0] = 5
    for _ in range(2):
        added = net.forward()["sum"] - net.blobs["x"].data
        np.testing.assert_allclose(added, [[5] * 4, [3] * 4], rtol=1e-5)


def test_a_recurrent_state_goes_on_through_partial_passes():
    lstm = layer("LSTM", "lstm", "x flags", "h", "recurrent_param { num_output: 3 }")
    text = inputs(x=(2, 1, 4), flags=(2, 1)) + lstm + python("Scaled", "scaled", "h", "y", "2")
    whole, parts = make_net(text), make_net(text)
    seen = []
    for _ in range(3):
        whole.blobs["flags"].data[...] = parts.blobs["flags"].data[...] = 1
        seen.append(whole.forward()["y"].copy())
        parts.forward(end="lstm")
        np.testing.assert_allclose(parts.forward(start="scaled")["y"], seen[-1], atol=1e-6)
        np.testing.assert_allclose(2 * whole.blobs["h"].data, seen[-1], atol=1e-6)
    assert not np.allclose(seen[0], seen[1])


def test_a_seed_repeats_the_fillers_of_each_net():
    text = layer(
        "Parameter", "w", "", "w", 'parameter_param { shape { dim: 9 } filler { type: "gaussian" } }'
    )
    runs = []
    for _ in range(2):
        caffe.set_random_seed(7)
        runs.append([caffe.Net(write(text), caffe.TEST).params["w"][0].data.tolist() for _ in range(2)])
    assert runs[0] == runs[1]
    assert runs[0][0] != runs[0][1]


def test_a_detector_lists_only_what_it_has_found():
    anchors = layer("PriorBox", "anchors", "map map", "anchors", "prior_box_param { min_size: 1 }")
    settings = "detection_output_param { num_classes: 3 confidence_threshold: 0.5 keep_top_k: 9 }"
    found = layer("DetectionOutput", "found", "offsets scores anchors", "found", settings)
    net = caffe.Net(
        write(inputs(offsets=(1, 8), scores=(1, 6), map=(1, 1, 1, 2)) + anchors + found), caffe.TEST
    )
    np.testing.assert_array_equal(net.forward()["found"], [[[[0] + [-1] * 6]]])
    net.blobs["scores"].data[0] = [0, 0.1, 0.9, 0.2, 0.8, 0]
    np.testing.assert_allclose(net.forward()["found"][0, 0, :, :3], [[0, 1, 0.8], [0, 2, 0.9]])
    net.forward(end="found")
    assert net.blobs["found"].shape == (1, 1, 2, 7)


def test_samples_go_forward_and_backward_in_batches():
    net = make_net("force_backward: true " + inputs(x=(2, 3)) + layer("Sigmoid", "y", "x", "y"))
    x, dy = draw((5, 3), 0), draw((5, 3), 1)
    outputs, gradients = net.forward_backward_all(x=x, y=dy)
    y = 1 / (1 + np.exp(-x))
    np.testing.assert_allclose(outputs["y"], y, atol=1e-6)
    np.testing.assert_allclose(gradients["x"], dy * y * (1 - y), atol=1e-6)


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (lambda net: caffe.Net("absent.prototxt", caffe.TEST), RuntimeError, "absent.prototxt"),
        (lambda net: caffe.Net(write("layer {"), caffe.TEST), caffe.Error, r"file\d+.prototxt:1"),
        (lambda net: caffe.Net(write(NET), 2), ValueError, "caffe.TRAIN or caffe.TEST"),
        (lambda net: caffe.Net(write(NET), caffe.TEST, stages="a"), TypeError, "must be a list"),
        (lambda net: net.copy_from(write(NET)), caffe.Error, "prototxt"),
        (lambda net: net.save("/proc/absent/w.caffemodel"), caffe.Error, "/proc/absent"),
        (lambda net: net.forward(end="squish"), ValueError, 'no layer "squish"; did you mean "squash"'),
        (lambda net: net.forward(start="fc", end="a"), ValueError, '"a" comes before "fc"'),
        (lambda net: net.forward(blobs=["los"]), KeyError, 'did you mean "loss"'),
        (lambda net: net.forward(x=net.blobs["x"].data), ValueError, "the keywords must be"),
        (lambda net: net.forward(x=np.ones(3), y=np.ones(3)), ValueError, "reshape the blob"),
        (lambda net: net._forward(0, 99), IndexError, "layers"),
        (lambda net: net.forward_all(), ValueError, "give the inputs"),
        (lambda net: net.blobs["x"].reshape(2, -1), caffe.Error, "negative"),
        (lambda net: net.blobs["x"].reshape(2**20, 2**20), caffe.Error, "exceeds the limit"),
        (lambda net: net.blobs["x"].reshape(2.5), TypeError, "integer"),
        (lambda net: net.params["a"][0].reshape(3), caffe.Error, "cannot be reshaped"),
        (lambda net: net.share_with(make_net(inputs(x=(1, 5, 3, 3)) + RESIDUAL)), caffe.Error, "other net"),
        (lambda net: net.share_with(None), TypeError, "takes a Net"),
        (lambda net: net.set_input_arrays(draw((4,), 0), draw((4,), 0)), caffe.Error, "MemoryData"),
        (lambda net: caffe.configure(threads="many"), TypeError, "threads cannot be 'many'"),
    ],
)
def test_a_mistake_raises_and_the_net_goes_on(mistake, kind, message):
    net = make_net(NET, caffe.TEST)
    loss = net.forward()["loss"].copy()
    with pytest.raises(kind, match=message):
        mistake(net)
    assert net.forward()["loss"] == loss


@pytest.mark.parametrize("shape", [(4, 5, 6, 5), (0, 3, 6, 5), (4, 3), (3, 3, 6, 5)])
def test_a_shape_that_the_net_cannot_take_names_the_layer(shape):
    net = make_net(NET, caffe.TEST)
    loss = net.forward()["loss"].copy()
    images = net.blobs["x"].data.copy()
    net.blobs["x"].reshape(*shape)
    for call in (net.reshape, net.forward, net.backward):
        with pytest.raises(caffe.Error, match=r'prototxt:\d+: layer "'):
            call()
    state_of(net)
    net.blobs["x"].reshape(*images.shape)
    assert net.forward(x=images, y=net.blobs["y"].data)["loss"] == loss


def test_memory_data_checks_its_arrays():
    settings = "memory_data_param { batch_size: 2 channels: 1 height: 2 width: 2 }"
    net = make_net(layer("MemoryData", "in", "", "x y", settings))
    images, labels = draw((4, 1, 2, 2), 0), draw((4, 1, 1, 1), 1)
    with pytest.raises(caffe.Error, match="call set_input_arrays first"):
        net.forward()
    for arrays, message in [
        ((images.astype(float), labels), "float32"),
        ((images[:, :, ::-1], labels), "contiguous"),
        ((images[:3], labels[:3]), "not a multiple"),
        ((images.reshape(4, 4, 1, 1), labels), "Nx1x2x2"),
        ((images, labels[:2]), "one label for each"),
    ]:
        with pytest.raises(caffe.Error, match=message):
            net.set_input_arrays(*arrays)
    net.set_input_arrays(images.copy(), labels.copy())
    gc.collect()
    for first in (0, 2, 0):
        np.testing.assert_array_equal(net.forward()["x"], images[first : first + 2])


@pytest.mark.parametrize("method", ["setup", "forward", "backward"])
def test_a_layers_exception_arrives_with_its_traceback(method):
    text = INPUTS + convolution("a", "x") + python("Failing", "bad", "a", "bad", method) + head("bad") + LOSS
    net = None
    with pytest.raises(LookupError, match=f"no such thing in {method}") as caught:
        net = make_net(text)
        net.forward()
        net.backward()
    assert [entry.name for entry in caught.traceback[-2:]] == [method, "check"]
    if net is not None:
        net.forward()
        net.backward()
        assert net.params["a"][0].diff.any()


@pytest.mark.parametrize(
    ("settings", "kind", "message"),
    [
        ('module: "absent.inner" layer: "A"', ModuleNotFoundError, 'layer "p": there is no module \'absent'),
        ('module: "os" layer: "system"', caffe.Error, "no subclass of caffe.Layer named 'system'"),
        ('module: "os"', caffe.Error, "with a module and a layer"),
    ],
)
def test_a_layer_that_cannot_be_found_is_named(settings, kind, message):
    with pytest.raises(kind, match=message):
        make_net(layer("Python", "p", "", "p", f"python_param {{ {settings} }}"))


def test_a_layer_may_run_another_net_but_not_its_own():
    net = make_net(INPUTS + convolution("a", "x") + python("Note", "note", "a", ""))
    other = make_net(NET, caffe.TEST)
    seen = []
    net.layer_dict["note"].forward = lambda bottom, top: seen.append(other.forward()["loss"].copy())
    net.forward()
    assert seen == [other.forward()["loss"]]
    net.layer_dict["note"].forward = lambda bottom, top: net.forward()
    with pytest.raises(caffe.Error, match="in the middle of a pass"):
        net.forward()


def test_a_layers_threads_may_fill_its_tops():
    net = make_net(python("Samples", "in", "", "x y", "batch=2"))

    def forward(bottom, top):
        thread = threading.Thread(target=lambda: top[1].data.fill(float(str(net.layers[0].phase) == "TRAIN")))
        thread.start()
        thread.join()

    net.layers[0].forward = forward
    assert (net.forward()["y"] == 1).all()


def test_reading_blobs_calls_no_layer_again():
    net = make_net(INPUTS + convolution("a", "x") + python("Scaled", "s", "a", "s", "2") + head("s") + LOSS)
    python_layers.CALLS.clear()
    net.forward()
    net.backward()
    state_of(net)
    assert python_layers.CALLS == ["reshape", "forward", "backward [True]"]


def test_threads_may_use_nets_at_once():
    nets = [make_net(NET, caffe.TEST) for _ in range(3)]
    wanted = float(nets[0].forward()["loss"])
    losses = []
    threads = [
        threading.Thread(
            target=lambda net=net: losses.extend(float(net.forward()["loss"]) for _ in range(10))
        )
        for net in nets
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert losses == [wanted] * 30


def test_on_a_cpu_other_threads_run_during_a_pass():
    net = make_net(inputs(x=(8, 3, 200, 200)) + RESIDUAL, caffe.TEST)
    is_passing, has_run, go = [False], [], threading.Event()
    thread = threading.Thread(target=lambda: (go.wait(), has_run.append(is_passing[0])))
    thread.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # Only a call that lets go of the interpreter gives the thread a turn.
    try:
        is_passing[0] = True
        go.set()
        for _ in range(200):
            if not has_run:
                net._forward(0, len(net.layers) - 1)
        is_passing[0] = False
    finally:
        sys.setswitchinterval(interval)
    thread.join()
    assert has_run == [True]


def test_on_a_cpu_a_script_that_reads_only_outputs_needs_no_memory_for_other_blobs(tmp_path):
    chain = "".join(layer("TanH", f"t{i + 1}", f"t{i}", f"t{i + 1}") for i in range(40))
    file = write(inputs(t0=(1, 2**20)) + chain)
    script = f"""
import os
resident = lambda: int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**22
net = caffe.Net("{file}", caffe.TEST)
before = resident()
for _ in range(3):
    net.forward()
fused = resident() - before
for blob in net.blobs.values():
    blob.data
print(fused, resident() - before)"""
    fused, whole = map(float, run_script(tmp_path, script).stdout.split())
    assert fused < 25 < 40 < whole  # In blobs.


def test_on_a_cpu_a_forked_process_runs_the_nets_of_its_parent(tmp_path):
    script = """
import multiprocessing
from python_nets import *
net = make_net(inputs(x=(4, 3, 64, 64)) + RESIDUAL, caffe.TEST)
def total(_):
    return float(net.forward()["fc"].sum())
own = total(0)
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map(total, range(4)) == [own] * 4
assert total(0) == own"""
    run_script(tmp_path, script)


def test_on_a_cpu_asking_for_a_gpu_without_one_warns(tmp_path):
    script = f"caffe.set_mode_gpu(); caffe.set_device(1); caffe.Net('{write(NET)}', caffe.TEST).forward()"
    (tmp_path / "script.py").write_text("import caffe; " + script)
    hidden = environment() | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [sys.executable, "script.py"], env=hidden, capture_output=True, text=True, check=True
    )
    assert "found no GPU, so the CPU is used" in done.stderr


def test_on_a_cpu_the_module_and_the_program_agree():
    version = subprocess.run([BUILD / "bin/learner", "--version"], capture_output=True, text=True, check=True)
    assert version.stdout.split()[1] == caffe.__version__
    assert {"Python", "MemoryData", "ROIPooling", "SmoothL1Loss"} < set(caffe.layer_type_list())
    words = [BUILD / "bin/learner", "plan", "--json", "--model", write(NET)]
    plan = json.loads(subprocess.run(words, capture_output=True, text=True, check=True).stdout)
    assert plan["blobs"]["sum"] == list(make_net(NET).blobs["sum"].shape)
    assert (Path(caffe.__file__).parent / "py.typed").exists()


def test_backward_refuses_blobs_that_were_reshaped_after_their_pass():
    net = make_net(INPUTS + RESIDUAL + LOSS)
    net.forward()
    net.blobs["x"].reshape(1, 3, 6, 5)
    net.forward(end="a")
    with pytest.raises(caffe.Error, match="in the last forward pass"):
        net.backward()


def test_a_thread_for_which_a_layer_waits_may_let_go_of_a_net():
    others = [make_net(INPUTS + RESIDUAL)]
    net = make_net(INPUTS + python("Note", "note", "x", ""))

    def forward(bottom, top):
        thread = threading.Thread(target=others.clear, daemon=True)
        thread.start()
        thread.join(60)
        assert not thread.is_alive()

    net.layer_dict["note"].forward = forward
    net.forward()
    assert not others


@pytest.mark.parametrize("work", ["solver.net.forward()", "solver.step(10**9)"])
def test_on_a_cpu_a_script_ends_while_a_daemon_thread_computes(tmp_path, work):
    script = f"""
import threading
import python_layers
from python_nets import *
solver = make_solver(INPUTS + python("Scaled", "scaled", "x", "scaled", "1") + head("scaled") + LOSS)
def compute():
    while True:
        {work}
threading.Thread(target=compute, daemon=True).start()
while python_layers.CALLS.count("forward") < 3:
    pass"""
    assert "terminate" not in run_script(tmp_path, script).stderr
