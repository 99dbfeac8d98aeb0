"""Nets that are written in Python: calling `layers.ReLU(x)` describes a layer, and gives its top."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from .proto import caffe_pb2

# These types have the settings of another.
_BORROWED_SETTINGS = {"Deconvolution": "Convolution", "LSTM": "Recurrent", "RNN": "Recurrent"}


def param_name_dict() -> dict[str, str]:
    """For each type of layer with settings, the name of their field without "_param"."""
    names = {
        field.message_type.name.removesuffix("Parameter"): field.name.removesuffix("_param")
        for field in caffe_pb2.LayerParameter.DESCRIPTOR.fields
        if field.name.endswith("_param")
    }
    return names | {kind: names[lender] for kind, lender in _BORROWED_SETTINGS.items()}


_PARAM_NAMES = param_name_dict()


def assign_proto(proto: Any, name: str, val: Any) -> None:
    """Sets a field of a message. A dict stands for a message, and one value for a list of one."""
    if name not in proto.DESCRIPTOR.fields_by_name:
        raise AttributeError(f"{proto.DESCRIPTOR.name} has no field {name!r}")
    field = getattr(proto, name)
    is_list = hasattr(field, "extend")
    for value in val if is_list and isinstance(val, list | tuple | np.ndarray) else [val]:
        if isinstance(value, Mapping):
            message = field.add() if is_list else field
            for inner_name, inner_value in value.items():
                assign_proto(message, inner_name, inner_value)
            continue
        plain = value.item() if isinstance(value, np.generic) else value
        if is_list:
            field.append(plain)
        else:
            setattr(proto, name, plain)


class Top:
    """Top number `n` of the layer `fn`."""

    def __init__(self, fn: "Function", n: int) -> None:
        self.fn = fn
        self.n = n

    def to_proto(self) -> Any:
        """A NetParameter with all the layers that this top needs."""
        return to_proto(self)


class Function:
    """A layer: its type, the Tops that it reads, and the keywords that it was called with."""

    def __init__(self, type_name: str, inputs: Iterable[Top], params: Mapping[str, Any]) -> None:
        self.type_name = type_name
        self.inputs = tuple(inputs)
        for index, given in enumerate(self.inputs):
            if not isinstance(given, Top):
                raise TypeError(f"{type_name} input {index} is not a Top (type is {type(given)})")
        self.params = dict(params)
        self.ntop: int = self.params.pop("ntop", 1)
        self.in_place: bool = self.params.pop("in_place", False)
        self.tops = tuple(Top(self, index) for index in range(self.ntop))

    def _write_params(self, layer: Any) -> None:
        """A keyword is a field of the type's own settings, or else of the layer."""
        settings = getattr(layer, f"{_PARAM_NAMES.get(self.type_name)}_param", None)
        for name, value in self.params.items():
            is_own = settings is not None and name in settings.DESCRIPTOR.fields_by_name
            assign_proto(settings if is_own and not name.endswith("param") else layer, name, value)


class _NetWriter:
    """Writes each layer after those that it reads, and makes up the names that were not given."""

    def __init__(self, names: dict[Top | Function, str]) -> None:
        self.net = caffe_pb2.NetParameter()
        self._names = names
        self._unnamed: Counter[str] = Counter()
        self._layers: dict[Function, Any] = {}

    def add(self, end: Top | Function) -> None:
        pending = [end.fn if isinstance(end, Top) else end]
        while pending:
            missing = [top.fn for top in pending[-1].inputs if top.fn not in self._layers]
            if missing:
                pending.append(missing[0])
            elif (function := pending.pop()) not in self._layers:
                self._write(function)

    def _name(self, named: Top | Function) -> str:
        if named not in self._names:
            if isinstance(named, Function) and named.tops:
                return self._name(named.tops[0])
            kind = (named.fn if isinstance(named, Top) else named).type_name
            self._unnamed[kind] += 1
            self._names[named] = f"{kind}{self._unnamed[kind]}"
        return self._names[named]

    def _write(self, function: Function) -> None:
        layer = self._layers[function] = self.net.layer.add(type=function.type_name)
        layer.bottom.extend(self._layers[top.fn].top[top.n] for top in function.inputs)
        layer.top.extend(layer.bottom if function.in_place else map(self._name, function.tops))
        layer.name = self._name(function)
        function._write_params(layer)


def _net_of(ends: Iterable[Top | Function], names: dict[Top | Function, str]) -> Any:
    writer = _NetWriter(names)
    for end in ends:
        if not isinstance(end, Top | Function):
            raise TypeError(f"a net is made of the tops of layers, not of {type(end)}")
        writer.add(end)
    return writer.net


def to_proto(*tops: Top | Function) -> Any:
    """A NetParameter with all the layers that these tops need, under made-up names."""
    return _net_of(tops, {})


class NetSpec:
    """Names tops, and so their layers: `n.conv1 = layers.Convolution(n.data, ...)`, or `n["conv1"] = ...`."""

    tops: OrderedDict[str, Any]

    def __init__(self) -> None:
        self.__dict__["tops"] = OrderedDict()

    def __getitem__(self, name: str) -> Any:
        return self.tops[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self.tops[name] = value

    def __delitem__(self, name: str) -> None:
        del self.tops[name]

    def __contains__(self, name: str) -> bool:
        return name in self.tops

    def __getattr__(self, name: str) -> Any:
        if name not in self.__dict__.get("tops", ()):
            raise AttributeError(f"the NetSpec has no top {name!r}")
        return self.tops[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self.tops[name] = value

    def keys(self) -> list[str]:
        return list(self.tops)

    def vals(self) -> list[Any]:
        return list(self.tops.values())

    def update(self, name: str, value: Any) -> None:
        self.tops[name] = value

    def to_proto(self) -> Any:
        """A NetParameter with the layers of all these tops. Its `str` is the text of a prototxt."""
        return _net_of(self.tops.values(), {top: name for name, top in self.tops.items()})


class Layers:
    """Has a function for each type of layer. It takes the bottoms, and the layer's fields as keywords.

    `ntop` gives the number of tops, and `in_place` makes them the bottoms. The function returns the top,
    a tuple of several, or without any the layer itself.
    """

    def __getattr__(self, type_name: str) -> Callable[..., Any]:
        if type_name.startswith("__"):
            raise AttributeError(type_name)

        def describe(*inputs: Top, **params: Any) -> Any:
            function = Function(type_name, inputs, params)
            return function.tops[0] if function.ntop == 1 else function.tops or function

        return describe


class Parameters:
    """Has the constants of each type's settings, as in `params.Pooling.MAX`."""

    def __getattr__(self, type_name: str) -> Any:
        return getattr(caffe_pb2, f"{type_name}Parameter")


layers = Layers()
params = Parameters()
