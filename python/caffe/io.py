"""Images, their preprocessing, and the conversion of arrays to and from Caffe's messages."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .process import FileName
from .proto import caffe_pb2 as caffe_pb2

Image: TypeAlias = NDArray[Any]


def blobproto_to_array(blob: Any, return_diff: bool = False) -> NDArray[np.float64]:
    """The values of a BlobProto, such as a mean file holds, or its gradient."""
    values = np.array((blob.diff or blob.double_diff) if return_diff else (blob.data or blob.double_data))
    axes = ("num", "channels", "height", "width")
    has_axes = any(blob.HasField(axis) for axis in axes)
    return values.reshape([getattr(blob, axis) for axis in axes] if has_axes else list(blob.shape.dim))


def array_to_blobproto(arr: NDArray[Any], diff: NDArray[Any] | None = None) -> Any:
    """A BlobProto with these values, and perhaps their gradient."""
    blob = caffe_pb2.BlobProto()
    blob.shape.dim.extend(arr.shape)
    blob.data.extend(arr.astype(float).ravel().tolist())
    if diff is not None:
        blob.diff.extend(diff.astype(float).ravel().tolist())
    return blob


def arraylist_to_blobprotovector_str(arraylist: Iterable[NDArray[Any]]) -> bytes:
    """The bytes of a BlobProtoVector with these arrays."""
    return bytes(caffe_pb2.BlobProtoVector(blobs=map(array_to_blobproto, arraylist)).SerializeToString())


def blobprotovector_str_to_arraylist(serialised: bytes) -> list[NDArray[np.float64]]:
    """The arrays in the bytes of a BlobProtoVector."""
    return [blobproto_to_array(blob) for blob in caffe_pb2.BlobProtoVector.FromString(serialised).blobs]


def array_to_datum(arr: NDArray[Any], label: int | None = None) -> Any:
    """A database's record for a C x H x W array. It holds bytes if the array does, and otherwise floats."""
    if arr.ndim != 3:
        raise ValueError(f"a Datum has three axes, but the array has shape {arr.shape}")
    datum = caffe_pb2.Datum()
    datum.channels, datum.height, datum.width = arr.shape
    if arr.dtype == np.uint8:
        datum.data = arr.tobytes()
    else:
        datum.float_data.extend(arr.astype(float).ravel().tolist())
    if label is not None:
        datum.label = label
    return datum


def datum_to_array(datum: Any) -> NDArray[Any]:
    """The C x H x W values of a record that is not an encoded image."""
    if datum.encoded:
        raise ValueError("the Datum holds an encoded image; decode its `data` with an image library")
    values = np.frombuffer(datum.data, np.uint8).copy() if datum.data else np.array(datum.float_data)
    return values.reshape(datum.channels, datum.height, datum.width)


class Transformer:
    """Turns H x W x C images into a net's inputs. `inputs` has the N x C x H x W shape of each, by name.

    `preprocess` resizes an image to its input's size, and then applies the settings in this order:
    transpose, channel swap, raw scale, mean, input scale.
    """

    def __init__(self, inputs: Mapping[str, Sequence[int]]) -> None:
        self.inputs = inputs
        self.transpose: dict[str, Sequence[int]] = {}
        self.channel_swap: dict[str, Sequence[int]] = {}
        self.raw_scale: dict[str, float] = {}
        self.mean: dict[str, Image] = {}
        self.input_scale: dict[str, float] = {}

    def _shape(self, name: str) -> tuple[int, ...]:
        """Of one sample."""
        if name not in self.inputs:
            raise ValueError(f'"{name}" is not among the inputs, which are {list(self.inputs)}')
        return tuple(self.inputs[name])[1:]

    def set_transpose(self, in_: str, order: Sequence[int]) -> None:
        """Reorders the axes. (2, 0, 1) turns H x W x C into C x H x W."""
        if len(order) != len(self._shape(in_)):
            raise ValueError(f"the order has {len(order)} axes, but a sample has shape {self._shape(in_)}")
        self.transpose[in_] = order

    def set_channel_swap(self, in_: str, order: Sequence[int]) -> None:
        """Reorders the channels. (2, 1, 0) turns RGB into BGR."""
        if len(order) != self._shape(in_)[0]:
            raise ValueError(f"the order has {len(order)} channels, but the input has {self._shape(in_)[0]}")
        self.channel_swap[in_] = order

    def set_raw_scale(self, in_: str, scale: float) -> None:
        """Multiplies before the mean is subtracted. 255 suits a net that was trained on bytes."""
        self._shape(in_)
        self.raw_scale[in_] = scale

    def set_mean(self, in_: str, mean: Image) -> None:
        """Subtracts a value for each channel, or a C x H x W image, which is resized to the input."""
        shape, mean = self._shape(in_), np.asarray(mean)
        if mean.ndim == 2:
            mean = mean[np.newaxis]
        if mean.ndim not in (1, 3) or len(mean) != shape[0]:
            raise ValueError(f"the mean has shape {mean.shape}, but a sample has shape {shape}")
        if mean.ndim == 1:
            mean = mean.reshape(-1, 1, 1)
        elif mean.shape != shape:
            mean = resize_image(mean.transpose(1, 2, 0), shape[1:]).transpose(2, 0, 1)
        self.mean[in_] = mean

    def set_input_scale(self, in_: str, scale: float) -> None:
        """Multiplies after the mean is subtracted."""
        self._shape(in_)
        self.input_scale[in_] = scale

    def preprocess(self, in_: str, data: Image) -> NDArray[np.float32]:
        """One sample of the input, from an H x W x C image."""
        size = self._shape(in_)[1:]
        values = np.array(data, np.float32)
        if values.shape[:2] != size:
            values = resize_image(values, size)
        if in_ in self.transpose:
            values = values.transpose(self.transpose[in_])
        if in_ in self.channel_swap:
            values = values[list(self.channel_swap[in_])]
        values *= self.raw_scale.get(in_, 1)
        values -= self.mean.get(in_, 0)
        values *= self.input_scale.get(in_, 1)
        return values

    def deprocess(self, in_: str, data: Image) -> Image:
        """Undoes `preprocess` for one sample, apart from the resizing."""
        values = np.array(data).reshape(np.shape(data)[-len(self._shape(in_)) :])
        values /= self.input_scale.get(in_, 1)
        values += self.mean.get(in_, 0)
        values /= self.raw_scale.get(in_, 1)
        if in_ in self.channel_swap:
            values = values[np.argsort(self.channel_swap[in_])]
        if in_ in self.transpose:
            values = values.transpose(np.argsort(self.transpose[in_]))
        return values


def load_image(filename: FileName, color: bool = True) -> NDArray[np.float32]:
    """An H x W x 3 RGB image, or without `color` H x W x 1, with values from 0 to 1."""
    import skimage.color  # These take long to import.
    import skimage.io

    image = skimage.img_as_float(skimage.io.imread(os.fsdecode(filename)))
    image = image[..., np.newaxis] if image.ndim == 2 else image
    image = image[..., : 1 if image.shape[-1] < 3 else 3]  # Without any alpha channel.
    if color and image.shape[-1] == 1:
        image = np.repeat(image, 3, axis=-1)
    if not color and image.shape[-1] == 3:
        image = skimage.color.rgb2gray(image)[..., np.newaxis]
    return np.array(image, np.float32)


def resize_image(im: Image, new_dims: Sequence[int], interp_order: int = 1) -> NDArray[np.float32]:
    """Resizes an H x W x C image to a height and a width, by splines of that order."""
    import scipy.ndimage
    import skimage.transform

    size = (int(new_dims[0]), int(new_dims[1]))
    if im.shape[-1] not in (1, 3):
        factors = (size[0] / im.shape[0], size[1] / im.shape[1], 1)
        return np.asarray(scipy.ndimage.zoom(im, factors, order=interp_order), np.float32)
    # Beyond its border, the image has its least value.
    least = float(im.min())
    above = skimage.transform.resize(im - least, size, order=interp_order, mode="constant")
    return np.asarray(above + least, np.float32)


def centre_of(image: Image, crop_dims: Sequence[int]) -> Image:
    """The middle of an H x W x C image."""
    if image.shape[0] < crop_dims[0] or image.shape[1] < crop_dims[1]:
        raise ValueError(f"an image of shape {image.shape} is too small for a crop of {tuple(crop_dims)}")
    top, left = (image.shape[0] - crop_dims[0]) // 2, (image.shape[1] - crop_dims[1]) // 2
    return image[top : top + crop_dims[0], left : left + crop_dims[1]]


def oversample(images: Iterable[Image], crop_dims: Sequence[int]) -> NDArray[np.float32]:
    """Ten crops of each H x W x C image: its four corners and its centre, and then those mirrored."""
    height, width = crop_dims
    crops = []
    for image in images:
        rows, columns = (slice(height), slice(-height, None)), (slice(width), slice(-width, None))
        five = [image[row, column] for row in rows for column in columns] + [centre_of(image, crop_dims)]
        crops += five + [crop[:, ::-1] for crop in five]
    return np.array(crops, np.float32)
