"""Small annotated data sets, and nets that show what the data layers give."""

import json
import re

import h5py
import numpy
from PIL import Image


def write_coco(job, sizes, annotations, categories, paint=None):
    """`sizes` has each image's width and height. Gives the JSON's content."""
    (job.folder / "images").mkdir(exist_ok=True)
    images = []
    for number, size in enumerate(sizes):
        image = Image.new("RGB", size)
        if paint:
            paint(image, [each for each in annotations if each["image_id"] == number])
        image.save(job.folder / f"images/{number}.png")
        images.append({"id": number, "file_name": f"{number}.png", "width": size[0], "height": size[1]})
    numbered = [{"id": number, "iscrowd": 0, **each} for number, each in enumerate(annotations, 1)]
    content = {"info": {}, "images": images, "annotations": numbered, "categories": categories}
    (job.folder / "set.json").write_text(json.dumps(content))
    return content


def save_arrays(job, **arrays):
    (job.folder / "arrays").mkdir(exist_ok=True)
    for name, values in arrays.items():
        numpy.save(job.folder / f"arrays/{name}.npy", numpy.asarray(values))


def layer(kind, bottoms, tops, rest=""):
    wiring = f"bottom: {json.dumps(bottoms.split())} top: {json.dumps(tops.split())}"
    return f'layer {{ name: "{kind} {tops}" type: "{kind}" {wiring} {rest} }}\n'


def arrays_layer(tops, batch):
    return layer("NumpyData", "", tops, f'numpy_data_param {{ source: "arrays" batch_size: {batch} }}')


def trial(job, net):
    """The words of `learner test` on a net that needs no weights."""
    (job.folder / "trial.prototxt").write_text(net)
    unread = job.caffe.NetParameter(layer=[{"name": "none", "blobs": [{"data": [0]}]}])
    (job.folder / "none.caffemodel").write_bytes(unread.SerializeToString())
    return ("learner", "test", "--model=trial.prototxt", "--weights=none.caffemodel")


def figures_in(log):
    return {name: float(value) for name, value in re.findall(r"\] (\w+) = (\S+)", log)}


def blobs_of(job, net, names, *flags, **options):
    """The values of those blobs for all the samples of a test."""
    for name in names:
        net += layer("HDF5Output", f"{name} {name}", "", f'hdf5_output_param {{ file_name: "{name}.h5" }}')
    job.log = job.run(*trial(job, net), *flags, **options).stderr
    values = []
    for name in names:
        with h5py.File(job.folder / f"{name}.h5") as file:
            values.append(file["data"][:])
    return values
