"""The class Classifier."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from . import io
from .process import TEST, FileName
from .pycaffe import Net


class Classifier(Net):
    """A net that resizes, crops and preprocesses images, and gives their class scores.

    Images are resized to `image_dims`, by default the size of the net's input, before they are cropped.
    The other settings are those of `io.Transformer`.
    """

    def __init__(
        self,
        model_file: FileName,
        pretrained_file: FileName,
        image_dims: Sequence[int] | None = None,
        mean: io.Image | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
    ) -> None:
        super().__init__(model_file, TEST, weights=pretrained_file)
        if not self.inputs:
            raise ValueError(f"{model_file!s} has no input for the images; give the net for deployment")
        name = self.inputs[0]
        self.transformer = io.Transformer({name: self.blobs[name].shape})
        self.transformer.set_transpose(name, (2, 0, 1))
        if mean is not None:
            self.transformer.set_mean(name, mean)
        if input_scale is not None:
            self.transformer.set_input_scale(name, input_scale)
        if raw_scale is not None:
            self.transformer.set_raw_scale(name, raw_scale)
        if channel_swap is not None:
            self.transformer.set_channel_swap(name, channel_swap)
        self.crop_dims = np.array(self.blobs[name].shape[2:])
        self.image_dims = self.crop_dims if image_dims is None or len(image_dims) == 0 else image_dims

    def predict(self, inputs: Sequence[io.Image], oversample: bool = True) -> NDArray[np.float32]:
        """The first output for each H x W x C image.

        With `oversample`, it is the mean over ten crops: the corners, the centre, and their mirror images.
        Otherwise it is that of the centre.
        """
        images = [io.resize_image(image, tuple(self.image_dims)) for image in inputs]
        size = tuple(self.crop_dims)
        crops = io.oversample(images, size) if oversample else [io.centre_of(image, size) for image in images]
        name = self.inputs[0]
        batch = np.array([self.transformer.preprocess(name, crop) for crop in crops])
        scores = self.forward_all(None, **{name: batch})[self.outputs[0]]
        if oversample:
            scores = scores.reshape(len(images), len(crops) // len(images), -1).mean(axis=1)
        return scores
