"""An imported net must compute for a whole batch what ONNX Runtime computes for each image."""

import json
import random
import re
import shutil
from pathlib import Path

import pytest
from deploy_nets import predict
from new_jobs import layers_of, write_photos
from PIL import Image

SCRIPT = Path(__file__).with_name("onnx_models.py").read_text()
FILES = [
    "--model=job/deploy.prototxt",
    "--weights=job/weights.caffemodel",
    "--scale=0.02",
    "--mean_value=128",
]
TOKENS = "r = Reshape(x, [0, 12, 16]);"
CLASSIFIER = """c = Conv<pads=[1,1,1,1]>(x, w_6x3x3x3, b_6); r = Relu(c); p = GlobalAveragePool(r);
    f = Flatten(p); s = Gemm<transB=1>(f, w_7x6, b_7); y = Softmax(s)"""

# The nodes, and the layers that they must become if that is part of the test.
MODELS = {
    "classifier": (CLASSIFIER, "Convolution ReLU Pooling Reshape InnerProduct Softmax"),
    "external": (CLASSIFIER, None),
    "gelu": ("a = Div(x, 1.4142135); b = Erf(a); c = Add(b, 1.0); d = Mul(x, c); y = Mul(d, 0.5)", "GELU"),
    "tanh_gelu": (
        """p = Pow(x, 3.0); q = Mul(p, 0.044715); r = Add(x, q); s = Mul(r, 0.7978845); t = Tanh(s);
        u = Add(t, 1.0); h = Mul(x, 0.5); y = Mul(h, u)""",
        "GELU",
    ),
    "swish": ("r = Relu(x); s = Sigmoid(r); y = Mul(r, s)", "ReLU Swish"),
    "hard_swish": ("a = Add(x, 3.0); b = Clip(a, 0.0, 6.0); c = Mul(x, b); y = Div(c, 6.0)", "HardSwish"),
    "mish": ("a = Softplus(x); b = Tanh(a); y = Mul(x, b)", "Mish"),
    "guarded_logarithm": ("a = Clip(x, 1e-6); y = Log(a)", "Clip Log"),
    "one_output": ("f = Flatten(x); y = Gemm<transB=1>(f, w_1x192, b_1)", "Reshape InnerProduct"),
    "one_gain": ("a = Mul(x, w_1); s = Selu(a); m = ReduceMin<axes=[1]>(s); y = MatMul(m, w_8)", None),
    "learned_query": (
        """h = Reshape(x, [2, 12, 8]); k = Transpose<perm=[0,2,1]>(h); s = MatMul(w_2x3x8, k);
        y = Reshape(s, [1, -1])""",
        None,
    ),
    "uneven_resize": (
        'y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">'
        "(x, , [1.0, 1.0, 0.6666667, 1.2])",
        None,
    ),
    "clip": ("y = Clip(x, 0.0, 100.0)", "Clip"),
    "layer_norm": (
        """m = ReduceMean<axes=[-1]>(x); d = Sub(x, m); p = Pow(d, 2.0); v = ReduceMean<axes=[-1]>(p);
        e = Add(v, 1e-3); s = Sqrt(e); n = Div(d, s); g = Mul(n, w_8); y = Add(g, b_8)""",
        "LayerNorm",
    ),
    "group_norm": (
        """c = Conv(x, w_4x3x1x1); r = Reshape(c, [0, 2, -1]); s = Shape(c);
        n = InstanceNormalization(r, [1.0, 1.0], [0.0, 0.0]);
        b = Reshape(n, s); g = Mul(b, w_4x1x1); y = Add(g, b_4x1x1)""",
        "Convolution GroupNorm",
    ),
    "batch_norm": ("y = BatchNormalization<epsilon=0.01>(x, w_3, b_3, m_3, v_3)", "BatchNorm Scale"),
    "linear": (f"{TOKENS} m = MatMul(r, w_16x5); y = Add(b_5, m)", "Reshape InnerProduct"),
    "product_read_twice": (
        f"{TOKENS} m = MatMul(r, w_16x5); i = Identity(m); a = Add(i, b_5); y = Mul(a, m)",
        None,
    ),
    "attention": (
        """r = Reshape(x, [1, 4, 3, 2, 8]); t = Transpose<perm=[2,0,3,1,4]>(r); a, b, c = Split(t);
        q = Squeeze(a, [0]); k = Squeeze(b, [0]); v = Squeeze(c, [0]); kt = Transpose<perm=[0,1,3,2]>(k);
        qs = Mul(q, 0.3); s = MatMul(qs, kt); p = Softmax<axis=-1>(s); y = MatMul(p, v)""",
        "Reshape Permute Slice Reshape Reshape Reshape Attention",
    ),
    "heads_in_the_batch": (
        f"""{TOKENS} t = Transpose<perm=[1,0,2]>(r); h = Reshape(t, [12, 2, 8]);
        q = Transpose<perm=[1,0,2]>(h);
        k = Transpose<perm=[1,2,0]>(h); s = MatMul(q, k); m = Add(s, w_2x12x12); p = Softmax(m);
        o = MatMul(p, q); u = Transpose<perm=[1,0,2]>(o); f = Reshape(u, [12, 16]); g = Gemm(f, w_16x3);
        b = Reshape(g, [12, 1, 3]); y = Transpose<perm=[1,0,2]>(b)""",
        None,
    ),
    "class_token": (
        f"""{TOKENS} s = Shape(r); n = Gather(s, 0); u = Unsqueeze(n, [0]); d = Concat<axis=0>(u, [-1, -1]);
        e = Equal(d, -1); w = Where(e, 1, d); t = Expand(w_1x1x16, w); c = Concat<axis=1>(t, r);
        y = Add(c, b_1x13x16)""",
        "Reshape Parameter Expand Concat Bias",
    ),
    "gate": (
        "m = ReduceMean<axes=[2,3]>(x); g = HardSigmoid(m); y = Mul(x, g)",
        "Pooling HardSigmoid Arithmetic",
    ),
    "same_padding": (
        """c = Conv<auto_pad="SAME_UPPER", strides=[2,2], group=3>(x, w_6x1x3x3);
        y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[0,0,1,1]>(c)""",
        None,
    ),
    "average": ("y = AveragePool<kernel_shape=[3,2], strides=[2,2], pads=[1,0,1,0], ceil_mode=1>(x)", None),
    "one_axis": (f"{TOKENS} c = Conv<dilations=[2]>(r, w_2x12x3); y = MaxPool<kernel_shape=[2]>(c)", None),
    "deconvolution": (
        "y = ConvTranspose<strides=[2,2], pads=[1,1,1,1], output_padding=[1,1]>(x, w_3x2x3x3, b_2)",
        None,
    ),
    "slices": (
        "a = Slice(x, [6, 1], [-100, 7], [3, 2], [-2, 3]); y = Gather<axis=1>(a, [[2, 0], [-1, 1]])",
        None,
    ),
    "pads": (
        'a = Pad<mode="reflect">(x, [0, 0, 2, -1, 0, 0, 1, 3]); y = Pad(a, [0, 1, 0, 1, 0, 0, 0, 0], 0.5)',
        None,
    ),
    "resize": (
        'a = Resize(x, , [1.0, 1.0, 1.5, 0.5]); y = Resize<mode="linear">(a, , [1.0, 1.0, 2.0, 2.0])',
        None,
    ),
    "reductions": (
        "a = ReduceMax<axes=[1]>(x); b = ReduceL2<axes=[1,3]>(x); c = Sub(a, b); y = LogSoftmax(c)",
        None,
    ),
    "shuffle": ("t = Tile(x, [1, 4, 1, 1]); s = PRelu(t, w_12x1x1); y = DepthToSpace<blocksize=2>(s)", None),
    "mask": ("n = Range(0, 8, 1); l = Less(n, 5); m = Where(l, x, -1e38); y = Softmax(m)", None),
    "standardised_weights": (
        "m = ReduceMean<axes=[1,2,3]>(w_2x3x3x3); w = Sub(w_2x3x3x3, m); y = Conv(x, w)",
        "Convolution",
    ),
}
ONE = "1, 3, 8, 8"
CASES = {name: (nodes, 17, ONE) for name, (nodes, _) in MODELS.items()} | {
    "any_batch": (MODELS["class_token"][0], 17, "n, 3, 8, 8"),
    "two_images": (f"{TOKENS} t = Expand(w_1x1x16, [2, 1, 16]); y = Concat<axis=1>(t, r)", 17, "2, 3, 8, 8"),
    "old_softmax": ("y = Softmax<axis=2>(x)", 11, ONE),
    "newer_ops": ("g = Gelu(x); n = LayerNormalization(g, w_8); y = Attention(n, g, x)", 23, ONE),
}


def write_models(folder, readers, models, images=()):
    (folder / "models.json").write_text(json.dumps({"models": models, "images": images}))
    return readers(SCRIPT, folder / "models.json")


@pytest.fixture(scope="module")
def expected(tmp_path_factory, readers):
    folder = tmp_path_factory.mktemp("onnx")
    (folder / "images").mkdir()
    images = []
    for i in range(4):
        pixels = random.Random(i).randbytes(3 * 8 * 8)
        Image.frombytes("RGB", (8, 8), pixels).save(folder / f"images/{i}.png")
        images.append([(value - 128) * 0.02 for channel in (2, 1, 0) for value in pixels[channel::3]])
    return folder, write_models(folder, readers, CASES, images)


@pytest.mark.parametrize("name", CASES)
def test_an_imported_net_computes_the_same_and_trains(job, expected, name):
    folder, results = expected
    shutil.copytree(folder / "images", job.folder / "images")
    assert "must stay" not in job.run("learner", "import", folder / f"{name}.onnx").stderr
    assert predict(job, FILES, "y") == [pytest.approx(row, rel=1e-4, abs=1e-4) for row in results[name]]
    layers = list(layers_of(job, "job/deploy.prototxt").values())
    assert (layers[0].top, layers[-1].top) == (["x"], ["y"])
    if types := MODELS.get(name, ("", None))[1]:
        assert " ".join(layer.type for layer in layers[1:]) == types
    if weights := job.weights("job/weights.caffemodel"):
        job.run("learner", "--solver=job/solver.prototxt", "--set=max_iter: 1")
        assert job.weights("job/solver_iter_1.caffemodel") != weights or name in ("mask", "pads")


def test_weights_that_two_nodes_use_stay_tied(job, readers):
    write_models(job.folder, readers, {"tied": ("a = MatMul(x, w_8x8); y = MatMul(a, w_8x8)", 17, ONE)})
    job.run("learner", "import", "tied.onnx")
    job.run("learner", "--solver=job/solver.prototxt")
    weights = job.weights("job/solver_iter_10.caffemodel")
    assert weights[:64] == weights[64:] != job.weights("job/weights.caffemodel")[:64]


@pytest.mark.parametrize(
    ("nodes", "batch"),
    [("y = Softmax<axis=0>(a)", 2), ("s = Shape<end=1>(x); n = Cast<to=1>(s); y = Div(a, n)", "n")],
)
def test_a_net_that_depends_on_its_batch_keeps_it(job, readers, nodes, batch):
    write_models(job.folder, readers, {"mixed": (f"a = Mul(x, w_8); {nodes}", 17, f"{batch}, 3, 8, 8")})
    assert "The batch size must stay 2" in job.run("learner", "import", "mixed.onnx").stderr
    assert "Batch 2 per rank" in job.run("learner", "--solver=job/solver.prototxt").stderr


def test_new_gives_the_model_another_head(job, expected):
    write_photos(job.folder / "photos")
    job.run("learner", "new", expected[0] / "classifier.onnx", "--data=photos", "--epochs=100")
    *_, head = layers_of(job, "job/weights.caffemodel").values()
    assert head.blobs[0].shape.dim == [3, 6]
    assert "The best accuracy is 1," in job.run("learner", "--solver=job/solver.prototxt").stderr


def test_one_error_lists_all_that_is_not_supported(job, readers):
    nodes = """a = Det(x); b = Erf(x); r = Relu(b); c = Sin(r); h = Hardmax(a); d = Floor(h);
        unused = Bernoulli(x);
        e = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(x); f = mine.Op(x); y = Sum(c, d, e, f)"""
    write_models(job.folder, readers, {"odd": (nodes, 17, ONE)})
    message = job.error("learner", "import", "odd.onnx")
    assert re.search(
        r"not supported: Det, Erf, Floor, Hardmax, MaxPool \(.*dilation\), Sin, mine.Op$", message
    )
    assert not (job.folder / "job").exists()


def test_a_hostile_graph_is_refused(job, readers):
    graphs = {
        "far more values": "c = ConstantOfShape([40000, 40000]); y = Add(x, c)",
        "more values than": "c = ConstantOfShape([9000000]);"
        + "".join(f"a{i} = Reshape(x, c);" for i in range(99))
        + f"y = Sum({', '.join(f'a{i}' for i in range(99))})",
        "no earlier node": "a = Relu(y); y = Add(a, x)",
        "outside its axis": "y = Gather(x, 5)",
        "from 1x3x8x8 to 7": "y = Reshape(x, [7])",
        "window does not fit": "y = Conv<strides=[0,0]>(x, w_2x3x1x1)",
        "each axis once": "y = Transpose<perm=[0,0,1,9]>(x)",
    }
    write_models(job.folder, readers, {str(i): (nodes, 17, ONE) for i, nodes in enumerate(graphs.values())})
    for i, message in enumerate(graphs):
        assert message in job.error("learner", "import", f"{i}.onnx")


def test_a_damaged_file_is_refused(job, expected):
    whole = (expected[0] / "classifier.onnx").read_bytes()
    for content in (b"", whole[: len(whole) // 2], b"<html>"):
        (job.folder / "cut.onnx").write_bytes(content)
        assert "is not an ONNX model" in job.error("learner", "import", "cut.onnx")


def test_external_data_stays_inside_the_models_folder(job, expected):
    model, data = ((expected[0] / f"external.{ending}").read_bytes() for ending in ("onnx", "data"))
    inner = job.folder / "inner"
    inner.mkdir()
    (job.folder / "outer.data").write_bytes(data)
    (inner / "symbolic.data").symlink_to("../outer.data")
    (inner / "cutshort.data").write_bytes(data[:200])
    for location, message in {
        b"../outer.data": "outside the model's folder",
        b"/proc/version": "outside the model's folder",
        b"symbolic.data": "outside the model's folder",
        b"nonesuch.data": "missing",
        b"cutshort.data": "cut short",
    }.items():
        (inner / "net.onnx").write_bytes(model.replace(b"external.data", location))
        assert message in job.error("learner", "import", "inner/net.onnx")
