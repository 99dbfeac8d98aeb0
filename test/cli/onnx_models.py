"""Writes small ONNX models, and gives ONNX Runtime's results. It runs in the readers' Python.

The argument is a JSON file. Each model is in ONNX's text syntax, and goes from `x` to `y`. A name such as
`w_4x3` stands for random weights of that shape, and `[1, 2]` as an operand for those integers.
"""

import json
import re
import sys
from pathlib import Path

import numpy
import onnx
import onnxruntime


def model_of(nodes, opset, shape):
    constants = {}

    def literal(match):
        values = numpy.array(json.loads(match[2]))
        name = f"literal{len(constants)}"
        constants[name] = values.astype("float32") if values.dtype.kind == "f" else values
        return match[1] + name

    operand = r"([(,] ?)(\[\[.*?\]\]|\[[^\]]*\]|-?\d[\d.e-]*)(?=[,)])"
    nodes = re.sub(r"\([^()]*\)", lambda call: re.sub(operand, literal, call[0]), nodes).replace(";", "\n")
    draw = numpy.random.default_rng(1)
    for name, sizes in dict(re.findall(r"\b([a-z]+_(\d[\dx]*))\b", nodes)).items():
        constants[name] = draw.uniform(
            0.2 if name[0] == "v" else -1, 1, [*map(int, sizes.split("x"))]
        ).astype("float32")
    head = f'<ir_version: 10, opset_import: ["": {opset}]> net (float[{shape}] x) => (float[] y)'
    model = onnx.parser.parse_model(f"{head} {{ {nodes} }}")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(value, name) for name, value in constants.items()
    )
    return model


def main():
    request = Path(sys.argv[1])
    asked = json.loads(request.read_text())
    results = {}
    for name, (nodes, opset, shape) in asked["models"].items():
        file = request.with_name(f"{name}.onnx")
        model = model_of(nodes, opset, shape)
        onnx.save(
            model, file, save_as_external_data="external" in name, location=f"{name}.data", size_threshold=100
        )
        if not asked["images"]:
            continue
        session = onnxruntime.InferenceSession(file)
        batch = int(shape[0]) if shape[0].isdigit() else 1
        images = numpy.array(asked["images"], "float32").reshape(-1, batch, 3, 8, 8)
        outputs = [session.run(None, {"x": part})[0].reshape(batch, -1) for part in images]
        results[name] = numpy.concatenate(outputs).tolist()
    print(json.dumps(results))


main()
