"""Small annotated data sets, and nets that show what the data layers give."""

import json
import random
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


def write_arrays_as_records(job, name, arrays):
    """Each is channels x height x width, of bytes."""
    datums = [
        job.caffe.Datum(
            channels=a.shape[0], height=a.shape[1], width=a.shape[2], data=a.astype("u1").tobytes()
        )
        for a in arrays
    ]
    job.write_records(name, dict(enumerate(datum.SerializeToString() for datum in datums)))


def data_layer(source, tops, batch, transform="", more=""):
    rest = f'transform_param {{ {transform} }} data_param {{ source: "{source}" batch_size: {batch} {more} }}'
    return layer("Data", "", tops, rest)


def write_classes(job, folder, names, each=4, side=8):
    """A subfolder of noise for each class. An image depends only on its class and its number."""
    for name in names:
        (job.folder / folder / name).mkdir(parents=True)
        for i in range(each):
            pixels = random.Random(f"{name}{i}").randbytes(3 * side * side)
            Image.frombytes("RGB", (side, side), pixels).save(job.folder / folder / name / f"{i}.png")


def set_net(job, net, solver=""):
    """For training without tests, at a rate of 0 unless `solver` has one."""
    (job.folder / "net.prototxt").write_text(net)
    rate = "" if "base_lr" in solver else "base_lr: 0"
    usual = 'net: "net.prototxt" lr_policy: "fixed" max_iter: 3 display: 1 random_seed: 1'
    (job.folder / "solver.prototxt").write_text(f'{usual} snapshot_prefix: "out/small" {rate} {solver}')


def losses_in(log):
    return [float(value) for value in re.findall(r"Iteration \d+.*, loss = (\S+)", log)]
