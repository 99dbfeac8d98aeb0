"""Exports models from PyTorch with both exporters, imports them, and compares scores and gradients.

Run it with a Python that has torch, torchvision, timm, onnx, onnxscript and h5py. The models have random
weights. Each is exported with one image, and compared on three.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy
import onnx
import timm
import torch
import torchvision
from one_step import Array, one_step
from processes import ROOT
from torch import Tensor, nn

TORCHVISION = "resnet18 mobilenet_v3_large efficientnet_b0 convnext_tiny vit_b_32"
TIMM = """resnet18d resnext26ts seresnet18 res2net50_14w_8s densenet121 dla34 regnety_002 regnetz_005
    mobilenetv2_050 mobilenetv3_small_050 mobilenetv4_conv_small tf_efficientnet_lite0 efficientnetv2_rw_t
    mixnet_s ghostnet_100 rexnet_100 repvgg_a0 inception_v3 legacy_xception vgg11_bn ese_vovnet19b_dw
    cspresnet50 hrnet_w18_small convnext_atto convnextv2_atto convmixer_768_32 poolformer_s12
    vit_tiny_patch16_224 deit_tiny_distilled_patch16_224 mixer_s32_224 resmlp_12_224 gmlp_ti16_224 pit_ti_224
    swin_tiny_patch4_window7_224 levit_128s mobilevit_xxs edgenext_xx_small efficientformer_l1 cait_xxs24_224
    xcit_nano_12_p16_224 pvt_v2_b0 nf_resnet26 resnest14d skresnet18 eca_resnet33ts resnetv2_50d_gn fastvit_t8
    inception_next_atto maxvit_pico_rw_256 beit_base_patch16_224 dpn68 selecsls42 tresnet_m"""
MODELS = [*(f"tv_{name}" for name in TORCHVISION.split()), *TIMM.split()]
TOLERANCE = 1e-3


def random_model(name: str) -> tuple[nn.Module, tuple[int, ...]]:
    """No branch is scaled to nothing, and BatchNorm has real statistics, so that every layer counts."""
    torch.manual_seed(0)
    model = getattr(torchvision.models, name[3:])() if name.startswith("tv_") else timm.create_model(name)
    size = (3, 224, 224) if name.startswith("tv_") else model.pretrained_cfg["input_size"]
    for parameter in model.parameters():
        if parameter.abs().max() < 1e-4:
            parameter.data.normal_(0, 0.05)
    for module in model.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.momentum = 1
    with torch.no_grad():
        model.train()(torch.randn(4, *size))
    return model.eval(), size


def backward(model: nn.Module, images: Tensor, direction: Tensor) -> tuple[Array, Array]:
    """The scores, and the input's gradient."""
    images = images.clone().requires_grad_()
    scores = model(images)
    scores.backward(direction)
    assert images.grad is not None
    return scores.detach().numpy(), images.grad.sum(0).numpy()


def distance(found: list[Array], expected: list[Array]) -> float:
    a, b = (numpy.concatenate([part.ravel() for part in parts]) for parts in (found, expected))
    return float(numpy.linalg.norm(a - b) / numpy.linalg.norm(b))


def weight_gradients(model: nn.Module, blobs: list[tuple[Array, Array]]) -> tuple[list[Array], list[Array]]:
    """Pairs blobs with parameters by their values. Filters that BatchNorm was folded into have no partner."""
    by_values = {values.round(7).tobytes(): gradient for values, gradient in blobs if values.std() > 1e-6}
    pairs = [
        (by_values[key], parameter.grad.numpy())
        for parameter in model.parameters()
        if parameter.grad is not None and (key := parameter.detach().numpy().round(7).tobytes()) in by_values
    ]
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def compare(learner: Path, name: str, exports: Path) -> list[bool]:
    model, size = random_model(name)
    images, direction = torch.randn(3, *size), torch.randn(3, 1000)
    files = {kind: exports / f"{name}.{kind}.onnx" for kind in ("legacy", "dynamo")}
    for kind, file in files.items():
        try:
            if not file.exists():
                opset = 17 if kind == "legacy" else None
                torch.onnx.export(model, (images[:1],), file, dynamo=kind == "dynamo", opset_version=opset)
        except torch.onnx.OnnxExporterError:
            print(f"{name:<32} {kind}  PyTorch cannot export it", flush=True)
    # Rounding decides a ReLU near 0 or a close maximum, and that moves a gradient far more than it moves a
    # score. This is how far PyTorch's own gradient moves when the input changes in its fifth digit.
    _, nudged = backward(model, images * (1 + 1e-5 * torch.randn_like(images)), direction)
    model.zero_grad()
    scores, gradient = backward(model, images, direction)
    noise = distance([nudged], [gradient])
    verdicts = []
    for kind, file in files.items():
        if not file.exists():
            continue
        with tempfile.TemporaryDirectory() as folder:
            done = subprocess.run(
                [learner, "import", file, "--output", folder], capture_output=True, text=True
            )
            if complaint := re.search("(error: |must stay).*", done.stderr):
                print(f"{name:<32} {kind}  {complaint[0]}", flush=True)
                verdicts.append(False)
                continue
            output = onnx.load(file, load_external_data=False).graph.output[0].name
            step = one_step(learner, Path(folder), images.numpy(), output, direction.numpy())
        found, expected = weight_gradients(model, step.weights)
        errors = [distance([step.input_gradient], [gradient]), distance(found, expected) if found else 0]
        of_scores = numpy.abs(step.scores - scores).max()
        verdicts.append(of_scores < TOLERANCE and max(errors) < max(TOLERANCE, 2 * noise))
        print(
            f"{name:<32} {kind}  {of_scores:8.1e} {errors[0]:8.1e} {noise:8.1e} {errors[1]:8.1e}"
            f" {len(found):5}  {'ok' if verdicts[-1] else 'DIFFERS'}",
            flush=True,
        )
    return verdicts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exports", type=Path, help="a folder that keeps the ONNX files from run to run")
    parser.add_argument("models", nargs="*", default=MODELS, help="timm's names, or torchvision's after tv_")
    parser.add_argument("--learner", type=Path, default=ROOT / "build/bin/learner")
    options = parser.parse_args()
    options.exports.mkdir(parents=True, exist_ok=True)
    print("Errors: the largest of a score; the input's gradient, and its noise; the weights' gradients")
    verdicts = [ok for name in options.models for ok in compare(options.learner, name, options.exports)]
    print(f"{sum(verdicts)} of {len(verdicts)} files agree")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
