"""ONNX Runtime must compute from an exported net what `predict` does."""

import csv
import json

import pytest
from deploy_nets import INPUT, close_to, predict, write_net

RUN = """
import json, sys, numpy, onnx, onnxruntime
onnx.checker.check_model(sys.argv[1], full_check=True)
session = onnxruntime.InferenceSession(sys.argv[1])
(given,) = session.get_inputs()
values = numpy.array(json.load(open(sys.argv[2])), "float32").reshape(-1, *given.shape[1:])
outputs = zip(session.get_outputs(), session.run(None, {given.name: values}))
print(json.dumps({
    "batch": given.shape[0],
    "notes": session.get_modelmeta().custom_metadata_map,
    "outputs": {output.name: result.reshape(len(values), -1).tolist() for output, result in outputs},
}))
"""

# Each reads `x`, and gives an output of its own.
LAYERS = [
    *(
        f'type: "{name}"'
        for name in ["AbsVal", "BNLL", "ELU", "Exp", "Sigmoid", "Swish", "TanH", "Threshold", "ReLU6", "Mish"]
    ),
    *(f'type: "{name}"' for name in ["PReLU", "MVN", "Flatten", "Dropout", "BatchNorm", "Softmax", "Bias"]),
    'type: "ReLU" relu_param { negative_slope: 0.1 }',
    'type: "Clip" clip_param { min: -0.2 max: 0.4 }',
    'type: "Log" log_param { shift: 3 }',
    'type: "Power" power_param { power: 3 scale: 2 shift: 0.1 }',
    'type: "PReLU" prelu_param { channel_shared: true }',
    'type: "MVN" mvn_param { across_channels: true }',
    'type: "BatchNorm" batch_norm_param { use_global_stats: false }',
    'type: "Scale" scale_param { bias_term: true axis: 2 num_axes: 2 }',
    'type: "Softmax" softmax_param { axis: 2 }',
    'type: "LRN" lrn_param { local_size: 3 alpha: 2 k: 1.5 }',
    'type: "LRN" lrn_param { local_size: 3 alpha: 2 norm_region: WITHIN_CHANNEL }',
    'type: "Convolution" convolution_param { num_output: 6 kernel_size: [3, 2] pad: [2, 0] dilation: 2 }',
    'type: "Convolution" convolution_param { num_output: 6 kernel_size: 3 stride: 2 group: 2 }',
    'type: "Deconvolution" convolution_param { num_output: 6 kernel_size: 4 stride: 2 pad: 1 group: 2 }',
    'type: "InnerProduct" inner_product_param { num_output: 3 axis: 2 transpose: true }',
    *(
        f'type: "Pooling" pooling_param {{ pool: {kind} {window} }}'
        for kind in ["MAX", "AVE"]
        for window in [
            "kernel_size: 3 stride: 2",
            "kernel_size: 3 stride: 2 pad: 1",
            "kernel_size: 1 stride: 2",
            "kernel_size: 2 stride: 4 round_mode: FLOOR",
            "global_pooling: true",
        ]
    ),
    'type: "SPP" spp_param { pyramid_height: 2 }',
    'type: "Eltwise" bottom: "x" eltwise_param { coeff: [2, -0.5] }',
    'type: "Eltwise" bottom: "x" eltwise_param { operation: MAX }',
    'type: "Concat" bottom: "x" concat_param { axis: 2 }',
    'type: "Reshape" reshape_param { shape { dim: [0, 2, -1] } }',
    'type: "Tile" tile_param { axis: 2 tiles: 2 }',
    'type: "Permute" permute_param { order: [0, 2, 3, 1] }',
    'type: "Permute" permute_param { order: [0, 3, 2, 1] }',
    'type: "Normalize"',
    'type: "ShuffleChannel" shuffle_channel_param { group: 2 }',
    'type: "Interp" interp_param { zoom_factor: 2 pad_end: -1 }',
    'type: "BN" bn_param { slope_filler { value: 2 } frozen: true }',
    'type: "ConvolutionDepthwise" convolution_param { kernel_size: 3 }',
    'type: "Normalize" norm_param { across_spatial: false channel_shared: false }',
    'type: "Upsample" upsample_param { scale: [3, 2] }',
    'type: "Upsample" upsample_param { mode: BILINEAR size: [13, 5] }',
    'type: "SoftArgmax" soft_argmax_param { beta: 4 }',
    'type: "Reduction" reduction_param { operation: SUMSQ axis: 2 coeff: 0.5 }',
    *(f'type: "{name}"' for name in ["GELU", "HardSwish", "HardSigmoid", "LayerNorm", "StochasticDepth"]),
    'type: "GELU" gelu_param { approximate: true }',
    'type: "LayerNorm" layer_norm_param { axis: 1 eps: 0.01 }',
    'type: "LayerNorm" layer_norm_param { axis: 2 num_axes: 2 scale_bias: false eps: 0.01 }',
    'type: "GroupNorm" group_norm_param { group: 2 }',
    'type: "MatMul" bottom: "x" matmul_param { transpose_b: true }',
    'type: "Attention" bottom: ["x", "x"]',
    'type: "Gather" gather_param { axis: 2 begin: 1 end: 4 }',
    'type: "Gather" gather_param { axis: 3 index: [5, 0, 5] }',
    'type: "Pad" pad_param { before: [1, 0] after: [0, 2] }',
    'type: "Pad" pad_param { before: 2 after: 1 mode: REFLECT }',
    'type: "Pooling" pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 exclude_pad: true }',
    'type: "Reduction" reduction_param { operation: MEAN axis: 1 num_axes: 2 keep_axes: true }',
    'type: "ArgMax" argmax_param { top_k: 2 out_max_val: true }',
]


def exported(job, readers, files, inputs, *flags):
    job.run("learner", "export", *files, "--output=net.onnx", *flags)
    (job.folder / "inputs.json").write_text(json.dumps(inputs))
    return readers(RUN, job.folder / "net.onnx", job.folder / "inputs.json")


@pytest.mark.parametrize(
    "first",
    [
        'type: "Convolution" convolution_param { num_output: 6 kernel_size: 1 }',
        'type: "Tile" tile_param { tiles: 2 }',
    ],
)
@pytest.mark.usefixtures("images")
def test_each_layer_is_exported(job, readers, first):
    """The first layer decides the layout in memory, which the export must see through."""
    layers = [f'{first} bottom: "data" top: "x"']
    layers += [f'{layer} bottom: "x" top: "out{i}"' for i, layer in enumerate(LAYERS)]
    layers += [
        'type: "Reduction" bottom: "x" top: "gate" reduction_param { axis: 2 }',
        'type: "Scale" bottom: ["x", "gate"] top: "gated" scale_param { axis: 0 }',
        'type: "Concat" bottom: ["x", "x", "x", "x"] top: "four"',
        'type: "Reorg" bottom: "four" top: "spread" reorg_param { stride: 2 reverse: true }',
        'type: "Exp" bottom: "x" top: "positive"',
        'type: "Pooling" bottom: "positive" top: "mean" pooling_param { pool: STOCHASTIC kernel_size: 2 }',
        'type: "Pooling" bottom: "positive" top: "means" pooling_param { pool: AVE global_pooling: true }',
        *(
            f'type: "Arithmetic" bottom: ["x", "means"] top: "{op}" arithmetic_param {{ operation: {op} }}'
            for op in ("ADD", "SUB", "MUL", "DIV", "MAX", "MIN")
        ),
        'type: "Reshape" bottom: "x" top: "tokens" reshape_param { shape { dim: [0, -1, 12] } }',
        'type: "Parameter" top: "token" parameter_param { shape { dim: [1, 1, 12] } }',
        'type: "Expand" bottom: ["token", "x"] top: "copies" expand_param { shape { dim: [0, 1, 12] } }',
        'type: "Concat" bottom: ["copies", "tokens"] top: "joined"',
        'type: "Attention" bottom: "joined" top: "attended" attention_param { num_heads: 2 }',
        'type: "Slice" bottom: "x" top: ["left", "right"] slice_param { axis: 3 slice_point: 3 }',
        'type: "Crop" bottom: ["x", "left"] top: "cropped" crop_param { offset: [0, 2] }',
    ]
    text = "".join(f'layer {{ name: "{i}" {layer} }}\n' for i, layer in enumerate(layers))
    files = write_net(job, INPUT + text)
    prepared = [*files, "--scale=0.004", "--mean_value=100"]
    result = exported(job, readers, files, predict(job, prepared, "data"))
    assert result["batch"] == "batch"
    assert len(result["outputs"]) == len(LAYERS) + 12
    for name, rows in result["outputs"].items():
        assert rows == close_to(predict(job, prepared, name)), name


@pytest.mark.parametrize(
    ("model", "source", "flags"),
    [
        ("lenet", "fashion-mnist", ["--gray", "--resize_shorter=28"]),
        ("cifar10_resnet20", "cifar10", ["--resize_shorter=32"]),
        ("alexnet", "imagenet", ["--resize_shorter=256"]),
        ("resnet50", "imagenet", ["--resize_shorter=256"]),
    ],
)
@pytest.mark.usefixtures("images")
def test_a_shipped_model_is_exported_as_it_was_trained(job, readers, model, source, flags):
    (job.folder / "list.txt").write_text("0.png cat\n1.png dog\n2.png cat\n")
    net = "shipped.prototxt"
    # tools/check_onnx.py exports AlexNet with all its weights, which takes long.
    text = (job.root / f"models/{model}/train_val.prototxt").read_text().replace(": 4096", ": 64")
    (job.folder / net).write_text(text)
    for database in {word for word in text.split('"') if f"data/{source}" in word}:
        job.run("convert_imageset", *flags, "images", "list.txt", database)
    settings = "--set=max_iter: 2 base_lr: 1e-4 test_interval: 0 display: 0 snapshot_prefix: 'out/net'"
    settings += f" net: '{net}'"
    job.run("learner", f"--solver=models/{model}/solver.prototxt", settings, "--batch_size=3", "--device=cpu")
    files = [f"--model={net}", "--weights=out/net_iter_2.caffemodel"]
    inputs = predict(job, files, "data")
    result = exported(job, readers, files, inputs)
    assert result["notes"]["classes"] == "cat\ndog\n"
    ((name, probabilities),) = result["outputs"].items()
    table = job.run("learner", "predict", *files, "--images=images", "--top_k=1").stdout
    best = [float(row["score_1"]) for row in csv.DictReader(table.splitlines())]
    assert [max(row) for row in probabilities] == pytest.approx(best, rel=1e-4)
    scores = exported(job, readers, files, inputs, f"--blob={name}")["outputs"]
    assert scores[name] == close_to(predict(job, files, name))


@pytest.mark.parametrize("dims", ["3, 216", "3, -1"])
def test_a_batch_that_the_net_spells_out_stays_fixed(job, readers, dims):
    reshape = 'layer { type: "Reshape" bottom: "data" top: "x" reshape_param { shape { dim: [3, 216] } } }'
    inputs = [[float(i)] * 216 for i in range(3)]
    result = exported(job, readers, write_net(job, INPUT + reshape.replace("3, 216", dims)), inputs)
    assert (result["batch"], result["outputs"]) == (3, {"x": inputs})


def test_input_shape_resizes_a_deploy_net(job):
    files = write_net(job, INPUT + 'layer { type: "ReLU" bottom: "data" top: "x" }')
    log = job.run("learner", "export", *files, "--output=net.onnx", "--input_shape=3x32x16").stderr
    assert 'Output "x": Nx3x32x16' in log


def test_what_cannot_be_exported_is_named_and_nothing_is_written(job):
    mask = 'type: "Pooling" bottom: "data" top: ["x", "mask"] pooling_param { kernel_size: 2 }'
    command = ("learner", "export", *write_net(job, f'{INPUT} layer {{ name: "p" {mask} }}'))
    assert 'layer "p": its op MaxPoolPositions cannot be exported' in job.error(*command, "--output=net.onnx")
    assert not (job.folder / "net.onnx").exists()
    assert "is also an input" in job.error(*command, "--output=deploy.caffemodel")
    job.run(*command, "--output=net.onnx", "--blob=x")
