"""The class Net."""

import difflib
import itertools
import operator
import os
import secrets
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native, process
from ._native import Blob
from .layer import BlobVec, Layer
from .process import TEST, TRAIN, FileName

Arrays = dict[str, NDArray[np.float32]]


def _number(name: str, numbers: Mapping[str, int], kind: str, error: type[Exception]) -> int:
    if name in numbers:
        return numbers[name]
    hints = [f'; did you mean "{close}"?' for close in difflib.get_close_matches(str(name), numbers, 1)]
    raise error(f'the net has no {kind} "{name}"{"".join(hints)}')


class Net:
    """A net with its parameters: `Net(file, phase, level=0, stages=None, weights=None)`.

    `Net(file, weights, phase)` works too. Layers that the weights lack start from their fillers.

    Attributes, each in the order of the layers:
        blobs: Each Blob, by name.
        params: The parameters of each layer that has any, by the layer's name.
        layers, layer_dict: Each Layer, in a list and by name.
        bottom_names, top_names: The names of each layer's blobs, by the layer's name.
        blob_loss_weights: Each blob's weight in the loss, by name.
        inputs, outputs: The names of the Input layers' tops, and of the blobs that no layer reads.
    """

    def __init__(
        self,
        network_file: FileName,
        phase: int | FileName,
        level: int = 0,
        stages: Iterable[str] | None = None,
        weights: FileName | None = None,
    ) -> None:
        if phase in ("TRAIN", "TEST"):
            raise TypeError(f"the phase must be caffe.{phase!s}, without quotes")
        if isinstance(phase, str | bytes | os.PathLike):
            weights, phase, level = phase, level, 0
        if operator.index(phase) not in (TRAIN, TEST):
            raise ValueError(f"the phase is {phase}; it must be caffe.TRAIN or caffe.TEST")
        if isinstance(stages, str):
            raise TypeError(f"stages must be a list, as in [{stages!r}]")
        seed = process.next_seed()
        self._show(
            _native.Net(
                process.context(joins_ranks=False),
                os.fsencode(network_file),
                phase == TRAIN,
                [] if weights is None else [os.fsencode(weights)],
                operator.index(level),
                list(stages or []),
                secrets.randbits(64) if seed is None else seed,
            )
        )

    @classmethod
    def _of(cls, native: _native.Net) -> "Net":
        net = cls.__new__(cls)
        net._show(native)
        return net

    def _show(self, native: _native.Net) -> None:
        self._native = native
        blobs, layers = native.blobs(), native.layers()
        self.blobs: OrderedDict[str, Blob] = OrderedDict((name, blob) for name, blob, _ in blobs)
        self.blob_loss_weights = OrderedDict((name, weight) for name, _, weight in blobs)
        self._blob_names, self._blobs = list(self.blobs), list(self.blobs.values())
        self._blob_numbers = {name: number for number, name in enumerate(self._blob_names)}
        self.inputs = [self._blob_names[number] for number in native.inputs()]
        self.outputs = [self._blob_names[number] for number in native.outputs()]

        self.layers: list[Layer] = []
        self.params: OrderedDict[str, BlobVec] = OrderedDict()
        self.bottom_names: OrderedDict[str, list[str]] = OrderedDict()
        self.top_names: OrderedDict[str, list[str]] = OrderedDict()
        for name, kind, bottoms, tops, parameters, layer in layers:
            if layer is None:
                layer = Layer()
                layer.type, layer.blobs = kind, BlobVec(parameters)
            self.layers.append(layer)
            if parameters:
                self.params[name] = BlobVec(parameters)
            self.bottom_names[name] = [self._blob_names[number] for number in bottoms]
            self.top_names[name] = [self._blob_names[number] for number in tops]
        self._layer_names = [layer[0] for layer in layers]
        # Scripts that convert nets use these private names of Caffe's.
        self._inputs, self._outputs = native.inputs(), native.outputs()
        self._blob_loss_weights = list(self.blob_loss_weights.values())
        self._bottom_ids = [layer[2] for layer in layers].__getitem__
        self._top_ids = [layer[3] for layer in layers].__getitem__
        self.layer_dict = OrderedDict(zip(self._layer_names, self.layers, strict=True))
        self._layer_numbers = {name: number for number, name in reversed(list(enumerate(self._layer_names)))}

    def forward(
        self,
        blobs: Iterable[str] | None = None,
        start: str | None = None,
        end: str | None = None,
        **inputs: ArrayLike,
    ) -> Arrays:
        """Runs the layers from `start` to `end`, both included, which by default are all.

        Keywords, if there are any, give the values of all inputs. Returns views of the outputs, or of
        the tops of `end`, and of `blobs`.
        """
        first, last = self._range(start, end)
        names = [*(self.outputs if end is None else self.top_names[end]), *(blobs or [])]
        wanted = self._numbers(names)
        self._write(inputs, self.inputs, "data")
        self._native.forward(first, last, wanted)
        return {name: self.blobs[name].data for name in names}

    def backward(
        self,
        diffs: Iterable[str] | None = None,
        start: str | None = None,
        end: str | None = None,
        **output_diffs: ArrayLike,
    ) -> Arrays:
        """Backpropagates from the layer `start` down to `end`, from the gradients that the blobs hold.

        Keywords, if there are any, give the gradients of all outputs. It adds to the parameters' gradients.
        Returns views of the gradients of the inputs, or of the bottoms of `end`, and of `diffs`.
        """
        first, last = self._range(end, start)
        names = [*(self.inputs if end is None else self.bottom_names[end]), *(diffs or [])]
        wanted = self._numbers(names)
        self._write(output_diffs, self.outputs, "diff")
        self._native.backward(first, last, wanted)
        return {name: self.blobs[name].diff for name in names}

    def forward_all(self, blobs: Iterable[str] | None = None, **inputs: ArrayLike) -> Arrays:
        """Like `forward`, for any number of samples, which run in batches. Returns copies."""
        blobs = list(blobs or [])
        count = _sample_count(inputs)
        return _joined((self.forward(blobs, **batch) for batch in self._batches(inputs)), self._batch, count)

    def forward_backward_all(
        self, blobs: Iterable[str] | None = None, diffs: Iterable[str] | None = None, **values: ArrayLike
    ) -> tuple[Arrays, Arrays]:
        """Like `forward` and then `backward`, for any number of samples. Returns copies of both results.

        Keywords give the values of the inputs, and perhaps the gradients of the outputs.
        """
        blobs, diffs = list(blobs or []), list(diffs or [])
        count = _sample_count(values)
        outputs, gradients = [], []
        for batch in self._batches(values):
            inputs = {name: batch.pop(name) for name in self.inputs if name in batch}
            outputs.append(_copied(self.forward(blobs, **inputs)))
            gradients.append(_copied(self.backward(diffs, **batch)))
        return _joined(outputs, self._batch, count), _joined(gradients, self._batch, count)

    def reshape(self) -> None:
        """Gives all blobs the shapes that follow from those of the inputs. `forward` does that too."""
        self._native.reshape()

    def clear_param_diffs(self) -> None:
        """Sets the gradients of all parameters to zero."""
        self._native.clear_param_diffs()

    def copy_from(self, file: FileName) -> None:
        """Loads the layers that a weights file has, by name, and leaves the others unchanged."""
        self._native.load(os.fsencode(file))

    load_hdf5 = copy_from

    def save(self, file: FileName) -> None:
        """Writes a .caffemodel. For a solver's net under mpirun, only rank 0 does."""
        self._native.save(os.fsencode(file), False)

    def save_hdf5(self, file: FileName) -> None:
        """Like `save`, in the HDF5 format."""
        self._native.save(os.fsencode(file), True)

    def share_with(self, other: "Net") -> None:
        """From now on, the layers with the names of the other net's have its parameters."""
        if not isinstance(other, Net):
            raise TypeError(f"share_with takes a Net, not {type(other).__name__}")
        self._native.share_with(other._native)

    def set_input_arrays(self, data: NDArray[np.float32], labels: NDArray[np.float32]) -> None:
        """Gives a net that starts with MemoryData its images and labels. It does not copy them."""
        self._native.set_input_arrays(data, labels)

    def _forward(self, start: int, end: int) -> float:
        """Runs the layers with these numbers, and returns their loss."""
        return self._native.forward(*self._checked(start, end), set())

    def _backward(self, start: int, end: int) -> None:
        self._native.backward(*self._checked(end, start), set())

    def _checked(self, first: int, last: int) -> tuple[int, int]:
        if not (0 <= first < len(self.layers) and 0 <= last < len(self.layers)):
            raise IndexError(f"the net has {len(self.layers)} layers, so none from {first} to {last}")
        if last < first:
            raise ValueError(f'layer "{self._layer_names[last]}" comes before "{self._layer_names[first]}"')
        return first, last

    def _range(self, first: str | None, last: str | None) -> tuple[int, int]:
        return self._checked(
            0 if first is None else _number(first, self._layer_numbers, "layer", ValueError),
            len(self.layers) - 1 if last is None else _number(last, self._layer_numbers, "layer", ValueError),
        )

    def _numbers(self, names: Iterable[str]) -> set[int]:
        return {_number(name, self._blob_numbers, "blob", KeyError) for name in names}

    def _write(self, given: Mapping[str, ArrayLike], names: Sequence[str], part: str) -> None:
        if given and set(given) != set(names):
            raise ValueError(f"the keywords must be {list(names)}, but they are {list(given)}")
        for name, values in given.items():
            shape, own = np.shape(values), self.blobs[name].shape
            if shape[:1] != own[:1]:
                raise ValueError(f'"{name}" has shape {own}, but the array has {shape}; reshape the blob')
            getattr(self.blobs[name], part)[...] = values

    @property
    def _batch(self) -> int:
        return self._blobs[0].num

    def _batches(self, given: Mapping[str, ArrayLike]) -> Iterator[dict[str, Any]]:
        """The last is filled up with zeros."""
        arrays = {name: np.asarray(values) for name, values in given.items()}
        size = self._batch
        for first in range(0, _sample_count(given), size):
            batch = {name: values[first : first + size] for name, values in arrays.items()}
            for name, part in batch.items():
                if len(part) < size:
                    batch[name] = np.concatenate([part, np.zeros((size - len(part), *part.shape[1:]))])
            yield batch


def _sample_count(given: Mapping[str, Any]) -> int:
    counts = {len(values) for values in given.values()}
    if len(counts) != 1 or 0 in counts:
        raise ValueError("give the inputs as keywords, each with the same number of samples")
    return counts.pop()


def _copied(views: Arrays) -> Arrays:
    return {name: view.copy() for name, view in views.items()}


def _joined(batches: Iterable[Arrays], size: int, count: int) -> Arrays:
    """Drops the rows of the last batch's filling. A blob without samples has an entry for each batch."""
    first, *others = map(_copied, batches)
    joined = {}
    for name, values in first.items():
        whole = np.concatenate([np.atleast_1d(batch[name]) for batch in itertools.chain([first], others)])
        joined[name] = whole[:count] if values.shape[:1] == (size,) else whole
    return joined
