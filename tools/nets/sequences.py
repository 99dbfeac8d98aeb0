"""A language model (Zaremba et al., 2014), and a forecaster of time series."""

from dataclasses import dataclass

from nets.builder import Fields, Learning, Net, Word, caffe_multipliers


@dataclass(frozen=True)
class Language:
    train: str = "data/ptb/ptb.train.txt"
    test: str = "data/ptb/ptb.valid.txt"
    tokens: str = "SPACED"
    words: int = 10000
    width: int = 200
    streams: int = 20
    steps: int = 20


def lstm_lm(shape: Language | None = None) -> Net:
    shape = shape or Language()
    note = (
        "Each LSTM gate here has one bias, but has two in the source that solver.prototxt names. The source "
        "also restarts its streams (parallel sequences) and clears the recurrent state in each epoch. Here "
        "the streams continue from one epoch into the next."
    )
    net = Net("LSTM language model", note)
    read = {"batch_size": shape.streams, "steps": shape.steps, "tokens": Word(shape.tokens)}
    read |= {"vocabulary": shape.train, "vocabulary_size": shape.words}
    for phase, text in (("TRAIN", shape.train), ("TEST", shape.test)):
        net.source("TextData", phase, ["words", "next", "goes_on"], text_data_param={"source": text, **read})
    uniform = {"type": "uniform", "min": -0.1, "max": 0.1}
    start: Fields = {"weight_filler": uniform, "bias_filler": uniform}
    table = {"input_dim": shape.words, "num_output": shape.width, "bias_term": False}
    x = net.add("embed", "Embed", "words", embed_param=table | {"weight_filler": uniform})
    for number in (1, 2):
        cells = {"num_output": shape.width, "streams_first": True}
        x = net.add(f"lstm{number}", "LSTM", [x, "goes_on"], recurrent_param=cells | start)
    x = net.add(
        "scores", "InnerProduct", x, inner_product_param={"num_output": shape.words, "axis": 2} | start
    )
    # The recipe's rate and clipping are for a sum over the steps.
    summed = {"loss_weight": shape.steps, "softmax_param": {"axis": 2}}
    net.add("loss", "SoftmaxWithLoss", [x, "next"], include={"phase": Word("TRAIN")}, **summed)
    net.in_tests("perplexity", "Perplexity", [x, "next"], accuracy_param={"axis": 2})
    return net


@dataclass(frozen=True)
class Forecast:
    table: str = "data/series.csv"
    window: int = 168
    horizon: int = 24
    width: int = 64
    blocks: int = 4
    batch: int = 64


def time_series(shape: Forecast | None = None) -> Net:
    """It sees each window in units of its own spread, and forecasts the change from the last value."""
    shape = shape or Forecast()
    note = "This net is not based on a published one."
    net = Net("Forecaster", note, Learning(weighted=caffe_multipliers()))
    msra = {"type": "msra"}
    cut: Fields = {"source": shape.table, "target": "value", "window": shape.window, "horizon": shape.horizon}
    parts: dict[str, Fields] = {"TRAIN": {"end": 0.8, "shuffle": True}, "TEST": {"begin": 0.8}}
    for phase, part in parts.items():
        rows = {**cut, "batch_size": shape.batch, **part}
        net.source("CSVData", phase, ["inputs", "future", "past"], csv_data_param=rows)
    x = net.add("standard", "MVN", "inputs", mvn_param={"eps": 1e-05})
    x = net.relu(net.weighted("conv", x, msra, 0, num_output=shape.width, kernel_size=5, pad=2, stride=2))
    for block in range(shape.blocks):
        window: Fields = {"kernel_size": 3, "dilation": 1 << block, "pad": 1 << block}
        y = net.relu(net.weighted(f"conv{block}", x, msra, 0, num_output=shape.width, **window))
        x = net.add(f"block{block}", "Eltwise", [x, y])
    x = net.weighted("steps", x, {"type": "constant"}, 0, num_output=shape.horizon)
    x = net.add("change", "Reshape", x, reshape_param={"shape": {"dim": [0, 1, -1]}})

    centred = net.add("centred", "MVN", "past", mvn_param={"normalize_variance": False})
    mean_size = {"operation": Word("ASUM"), "axis": 2, "coeff": round(1 / shape.window, 6)}
    spread = net.add("spread", "Reduction", centred, reduction_param=mean_size)
    x = net.add("scaled", "Scale", [x, spread], scale_param={"axis": 0})
    net.add(
        "last",
        "Slice",
        "past",
        top=["earlier", "last"],
        slice_param={"axis": 2, "slice_point": shape.window - 1},
    )
    net.add("unused", "Silence", "earlier", top=[])
    repeated = net.add("repeated", "Tile", "last", tile_param={"axis": 2, "tiles": shape.horizon})
    x = net.add("forecast", "Eltwise", [x, repeated])
    net.add("error", "MeanAbsoluteError", [x, "future"], loss_weight=1)
    net.in_tests("repeat_error", "MeanAbsoluteError", [repeated, "future"])
    return net
