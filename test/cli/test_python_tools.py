"""The parts of the module that need no engine, and the examples of the manual."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT
from google.protobuf import text_format
from PIL import Image
from python_module import caffe, environment, in_own_folder, run_script  # noqa: F401

# isort: split
import caffe.draw
from caffe.coord_map import coord_map_from_to, crop
from python_nets import RESIDUAL, draw, head, inputs, layer, make_net, write

from caffe import layers, params


def parsed(text):
    return text_format.Parse(text, caffe.proto.caffe_pb2.NetParameter())


def test_a_spec_writes_its_layers_in_order_with_their_names():
    n = caffe.NetSpec()
    n.x, n["y/1"] = layers.Input(shape=[{"dim": (2, 3)}, {"dim": np.int64(2)}], ntop=2)
    hidden = layers.InnerProduct(n.x, num_output=4, param={"lr_mult": np.float32(2)}, include={"phase": 1})
    n.relu = layers.ReLU(hidden, in_place=True, name="own")
    n.quiet = layers.Silence(n["y/1"], layers.Pooling(n.relu, pool=params.Pooling.AVE), ntop=0)
    assert n.to_proto() == parsed("""
      layer { name: "x" type: "Input" top: ["x", "y/1"]
        input_param { shape { dim: [2, 3] } shape { dim: 2 } } }
      layer { name: "InnerProduct1" type: "InnerProduct" bottom: "x" top: "InnerProduct1" param { lr_mult: 2 }
        include { phase: TEST } inner_product_param { num_output: 4 } }
      layer { name: "own" type: "ReLU" bottom: "InnerProduct1" top: "InnerProduct1" }
      layer { name: "Pooling1" type: "Pooling" bottom: "InnerProduct1" top: "Pooling1"
        pooling_param { pool: AVE } }
      layer { name: "quiet" type: "Silence" bottom: ["y/1", "Pooling1"] }""")
    with pytest.raises(AttributeError, match="no field 'num_outputs'"):
        layers.InnerProduct(n.x, num_outputs=4).to_proto()
    with pytest.raises(TypeError, match="ReLU input 0 is not a Top"):
        layers.ReLU("x")


def test_a_spec_may_be_deeper_than_pythons_stack():
    top = layers.Input(shape={"dim": 1})
    for _ in range(3000):
        top = layers.ReLU(top)
    assert len(top.to_proto().layer) == 3001


@pytest.mark.parametrize(("pad", "size"), [(3, 3), (5, 5)])
def test_a_crop_puts_each_pixel_back_on_its_own(pad, size):
    n = caffe.NetSpec()
    n.x = layers.Input(shape={"dim": [1, 1, 12, 12]})
    n.wide = layers.Convolution(n.x, num_output=1, kernel_size=size, pad=pad)
    n.small = layers.Pooling(n.wide, kernel_size=2, stride=2, pool=params.Pooling.AVE)
    n.large = layers.Deconvolution(layers.ReLU(n.small), num_output=1, kernel_size=4, stride=2)
    n.y = crop(n.large, n.x)
    assert [np.ravel(part)[0] for part in coord_map_from_to(n.y, n.x)] == [1, 1, 0]
    net = caffe.Net(write(str(n.to_proto())), caffe.TEST)
    net.params["wide"][0].data[..., size // 2, size // 2] = 1
    net.params["large"][0].data[...] = np.outer([1, 3, 3, 1], [1, 3, 3, 1]) / 16
    ramp = np.add.outer(np.arange(12), 2 * np.arange(12))
    np.testing.assert_allclose(net.forward(x=[[ramp]])["y"][0, 0, 2:-2, 2:-2], ramp[2:-2, 2:-2], atol=1e-4)
    with pytest.raises(AssertionError, match="different scales"):
        crop(n.small, n.x)
    with pytest.raises(RuntimeError, match="not computed from a common one"):
        crop(layers.InnerProduct(n.x), n.x)


def test_arrays_survive_their_messages():
    values = draw((2, 3, 4), 0)
    blob = caffe.io.array_to_blobproto(values, diff=-values)
    np.testing.assert_array_equal(caffe.io.blobproto_to_array(blob, return_diff=True), -values)
    (again,) = caffe.io.blobprotovector_str_to_arraylist(caffe.io.arraylist_to_blobprotovector_str([values]))
    np.testing.assert_array_equal(again, values)
    for array in (values, np.uint8(abs(values) * 50).transpose(2, 0, 1)):
        datum = caffe.io.array_to_datum(array, label=3)
        assert (datum.label, bool(datum.data)) == (3, array.dtype == np.uint8)
        np.testing.assert_array_equal(caffe.io.datum_to_array(datum), array)
    old = caffe.io.caffe_pb2.BlobProto(num=1, channels=1, height=1, width=2, data=[1, 2])
    assert caffe.io.blobproto_to_array(old).shape == (1, 1, 1, 2)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P"])
def test_any_kind_of_image_loads_in_colour_or_grey(mode):
    Image.new("RGB", (7, 5), (255, 255, 255)).convert(mode).save("white.png")
    for colour, channels in ((True, 3), (False, 1)):
        image = caffe.io.load_image("white.png", colour)
        assert (image.shape, image.dtype) == ((5, 7, channels), np.float32)
        np.testing.assert_allclose(image, 1, atol=1e-6)


def test_a_transformer_applies_its_settings_in_order_and_undoes_them():
    transformer = caffe.io.Transformer({"x": (1, 3, 4, 5)})
    transformer.set_transpose("x", (2, 0, 1))
    transformer.set_channel_swap("x", (1, 2, 0))
    transformer.set_raw_scale("x", 255)
    transformer.set_mean("x", np.array([1, 2, 3]))
    transformer.set_input_scale("x", 0.5)
    image = draw((4, 5, 3), 0)
    sample = transformer.preprocess("x", image)
    np.testing.assert_array_equal(image, draw((4, 5, 3), 0))
    np.testing.assert_allclose(sample[1], (255 * image[..., 2] - 2) / 2, rtol=1e-6)
    np.testing.assert_allclose(transformer.deprocess("x", sample[np.newaxis]), image, atol=1e-6)
    transformer.set_mean("x", np.full((3, 9, 9), 4.0))
    np.testing.assert_allclose(transformer.preprocess("x", np.ones((20, 30, 3))), 125.5)
    with pytest.raises(ValueError, match="the mean has shape"):
        transformer.set_mean("x", np.zeros(2))


def test_a_classifier_averages_ten_crops():
    text = inputs(x=(4, 3, 4, 4)) + RESIDUAL
    net = make_net(text, caffe.TEST)
    net.save("net.caffemodel")
    classifier = caffe.Classifier(write(text), "net.caffemodel", image_dims=(6, 8), raw_scale=2)
    image = draw((6, 8, 3), 0)
    crops = [image[y : y + 4, x : x + 4] for y, x in ((1, 2), (0, 0), (0, 4), (2, 0), (2, 4))]
    scores = net.forward_all(x=2 * np.transpose(crops + [each[:, ::-1] for each in crops], (0, 3, 1, 2)))[
        "fc"
    ]
    np.testing.assert_allclose(classifier.predict([image, image]), [scores.mean(axis=0)] * 2, atol=1e-5)
    np.testing.assert_allclose(classifier.predict([image], oversample=False), scores[:1], atol=1e-5)


def test_a_picture_shows_names_as_they_are_and_only_one_phase(tmp_path):
    net = parsed(r"""
      layer { name: "a:\"b\" <c> \\N &amp;" type: "Convolution" bottom: "node" top: "y|{z}"
        convolution_param { num_output: 96 kernel_size: [3, 5] } }
      layer { name: "trained" type: "ReLU" bottom: "node" top: "node" include { phase: TRAIN } }""")
    caffe.draw.draw_net_to_file(net, "net.svg", phase=caffe.TEST)
    texts = re.findall(r">([^<]*)</text>", (tmp_path / "net.svg").read_text())
    assert {r"a:&quot;b&quot; &lt;c&gt; \N &amp;amp;", "y|{z}", "node", "96", "kernel_size: 3x5"} < set(texts)
    assert "trained" not in texts
    assert caffe.draw.draw_net(net, "TB").startswith(b"\x89PNG")


def test_onnx_runtime_pools_regions_alike(job, readers):
    settings = "roi_pooling_param { pooled_h: 2 pooled_w: 3 spatial_scale: 0.5 }"
    file = write(
        inputs(x=(2, 3, 9, 8), rois=(3, 5))
        + layer("ROIPooling", "regions", "x rois", "y", settings)
        + head("y")
    )
    net = make_net(Path(file).read_text(), caffe.TEST)
    net.blobs["rois"].data[...] = [[1, 0, 0, 15, 17], [0, 3, 5, 8, 6], [1, 9, 9, 30, 30]]
    net.save("net.caffemodel")
    np.savez("inputs", **{name: net.blobs[name].data for name in net.inputs})
    job.run("learner", "export", f"--model={file}", "--weights=net.caffemodel", "--output=net.onnx")
    script = """import numpy, onnxruntime
print(onnxruntime.InferenceSession("net.onnx").run(None, dict(numpy.load("inputs.npz")))[0].tolist())"""
    np.testing.assert_allclose(readers(script), net.forward()["fc"], atol=1e-5)


def test_the_examples_of_the_manual_run(job):
    """Each block with a file's name on its first line is that file. The others are one script."""
    page = (ROOT / "docs/python.md").read_text()
    script = ""
    for kind, code in re.findall(r"^```(python|protobuf)\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        if named := re.match(r"# (\S+\.(py|prototxt))\n", code):
            (job.folder / named[1]).write_text(code)
        else:
            assert kind == "python"
            script += code
    Image.new("RGB", (40, 30), "orange").save("photo.jpg")
    output = run_script(job.folder, script).stdout
    assert float(re.search(r"accuracy (\S+)", output)[1]) > 0.9
    commands = re.findall(r"^((?:learner|mpirun) .*)", page, re.MULTILINE)
    assert len(commands) == 2
    for command in commands:
        command = command.replace("mpirun", "mpirun --oversubscribe").replace(
            " python ", " /usr/bin/python3 "
        )
        path = f"{job.build}/bin:{environment()['PATH']}"
        subprocess.run(command, shell=True, check=True, env=environment() | {"PATH": path}, timeout=60)
