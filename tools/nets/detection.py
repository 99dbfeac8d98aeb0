"""SSD (Liu et al., 2016) on MobileNet (Howard et al., 2017)."""

from dataclasses import dataclass

from nets.builder import Fields, Learning, Net, Word, caffe_multipliers

MSRA = {"type": "msra"}
# All but the class scores are pretrained, and learn at a tenth of the rate.
FINE_TUNING = Learning(
    filler=MSRA,
    moving_average_fraction=0.999,
    filters=caffe_multipliers(0.1)[:1],
    scales=[{"lr_mult": 0.1, "decay_mult": 0}, {"lr_mult": 0.2, "decay_mult": 0}],
    weighted=caffe_multipliers(0.1),
)


@dataclass(frozen=True)
class Head:
    """Predicts at one map. Sizes are in pixels."""

    bottom: str
    min_size: int
    max_size: int | None
    ratios: tuple[int, ...]

    def anchors(self) -> int:
        return 1 + (self.max_size is not None) + 2 * len(self.ratios)


@dataclass(frozen=True)
class Detector:
    folder: str = "data/voc"
    side: int = 300
    classes: int = 21
    batch: int = 24
    stem: int = 32
    # The width and stride of each depthwise separable block.
    blocks: tuple[tuple[int, int], ...] = (
        *((64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2)),
        *((512, 1),) * 5,
        *((1024, 2), (1024, 1)),
    )
    extras: tuple[int, ...] = (512, 256, 256, 128)
    heads: tuple[Head, ...] = (
        Head("conv11", 60, None, (2,)),
        Head("conv13", 105, 150, (2, 3)),
        Head("conv14_2", 150, 195, (2, 3)),
        Head("conv15_2", 195, 240, (2, 3)),
        Head("conv16_2", 240, 285, (2, 3)),
        Head("conv17_2", 285, 300, (2, 3)),
    )
    least_crop: float = 0.3
    most_stretch: float = 2
    most_expansion: float = 4
    interpolations: tuple[str, ...] = ("LINEAR", "AREA", "NEAREST", "CUBIC", "LANCZOS4")
    learning: Learning = FINE_TUNING


def add_data(net: Net, shape: Detector) -> None:
    plain: Fields = {"scale": 0.007843, "mean_value": 127.5}
    plain["resize_param"] = {"height": shape.side, "width": shape.side}
    colours = {"brightness_prob": 0.5, "brightness_delta": 32, "hue_prob": 0.5, "hue_delta": 18}
    for name in ("contrast", "saturation"):
        colours |= {f"{name}_prob": 0.5, f"{name}_lower": 0.5, f"{name}_upper": 1.5}
    drawn = {
        "resize_param": plain["resize_param"] | {"interp_mode": list(map(Word, shape.interpolations))},
        "mirror": True,
        "distort_param": colours,
        "expand_param": {"prob": 0.5, "max_expand_ratio": shape.most_expansion},
        "emit_constraint": {"emit_type": Word("CENTER")},
    }
    ratios = {"min_aspect_ratio": 1 / shape.most_stretch, "max_aspect_ratio": shape.most_stretch}
    crop: Fields = {"sampler": {"min_scale": shape.least_crop, **ratios}, "max_sample": 1, "max_trials": 50}
    samplers: list[Fields] = [{"max_sample": 1, "max_trials": 1}]
    for least in (0.1, 0.3, 0.5, 0.7, 0.9):
        samplers.append({**crop, "sample_constraint": {"min_jaccard_overlap": least}})
    samplers.append({**crop, "sample_constraint": {"max_jaccard_overlap": 1}})
    net.source(
        "AnnotatedData",
        "TRAIN",
        ["data", "label"],
        transform_param=plain | drawn,
        data_param={"source": f"{shape.folder}/train_lmdb", "batch_size": shape.batch, "shuffle": True},
        annotated_data_param={"batch_sampler": samplers},
    )
    tested = {"source": f"{shape.folder}/test_lmdb", "batch_size": 8}
    net.source("AnnotatedData", "TEST", ["data", "label"], transform_param=plain, data_param=tested)


def add_body(net: Net, shape: Detector) -> None:
    x, width = net.relu(net.unit("conv0", "data", shape.stem, 3, 2)), shape.stem
    for number, (outputs, stride) in enumerate(shape.blocks, 1):
        window = {"num_output": width, "group": width, "kernel_size": 3, "stride": stride, "pad": 1}
        x = net.relu(net.normalised(f"conv{number}/dw", "Convolution", x, window))
        x, width = net.relu(net.unit(f"conv{number}", x, outputs, 1)), outputs
    for number, outputs in enumerate(shape.extras, len(shape.blocks) + 1):
        x = net.relu(net.unit(f"conv{number}_1", x, outputs // 2, 1))
        x = net.relu(net.unit(f"conv{number}_2", x, outputs, 3, 2))


def add_heads(net: Net, shape: Detector) -> list[str]:
    """Gives the offsets, scores and anchors of all heads."""
    joined = []
    for part, values, param in (("loc", 4, None), ("conf", shape.classes, caffe_multipliers())):
        rows = []
        for head in shape.heads:
            name, outputs = f"{head.bottom}_mbox_{part}", values * head.anchors()
            x = net.weighted(name, head.bottom, MSRA, 0, param, num_output=outputs, kernel_size=1)
            x = net.add(f"{name}_perm", "Permute", x, permute_param={"order": [0, 2, 3, 1]})
            rows.append(net.add(f"{name}_flat", "Flatten", x))
        joined.append(net.add(f"mbox_{part}", "Concat", rows))
    anchors = []
    for head in shape.heads:
        sizes = {"min_size": head.min_size, "max_size": [head.max_size] if head.max_size else []}
        settings = {**sizes, "aspect_ratio": list(head.ratios), "variance": [0.1, 0.1, 0.2, 0.2]}
        name = f"{head.bottom}_mbox_priorbox"
        anchors.append(net.add(name, "PriorBox", [head.bottom, "data"], prior_box_param=settings))
    return [*joined, net.add("mbox_priorbox", "Concat", anchors, concat_param={"axis": 2})]


def ssd_mobilenet(shape: Detector | None = None) -> Net:
    """Its layers have the names of the widely used Caffe MobileNet-SSD."""
    shape = shape or Detector()
    note = "Unlike the source that solver.prototxt names, this net shuffles the training data in each epoch."
    net = Net("MobileNet-SSD", note, shape.learning, joiner="/")
    add_data(net, shape)
    add_body(net, shape)
    offsets, scores, anchors = add_heads(net, shape)
    common = {"num_classes": shape.classes, "code_type": Word("CENTER_SIZE")}
    bottoms = [offsets, scores, anchors, "label"]
    net.add("loss", "MultiBoxLoss", bottoms, include={"phase": Word("TRAIN")}, multibox_loss_param=common)
    x = net.in_tests("scores", "Reshape", scores, reshape_param={"shape": {"dim": [0, -1, shape.classes]}})
    x = net.in_tests("odds", "Softmax", x, softmax_param={"axis": 2})
    kept = {
        "nms_param": {"nms_threshold": 0.45, "top_k": 400},
        "keep_top_k": 200,
        "confidence_threshold": 0.01,
    }
    x = net.in_tests(
        "detections", "DetectionOutput", [offsets, x, anchors], detection_output_param=common | kept
    )
    judged = {"num_classes": shape.classes, "evaluate_difficult_gt": False, "ap_version": "11point"}
    net.in_tests("mAP", "DetectionEvaluate", [x, "label"], detection_evaluate_param=judged)
    return net
