"""Python layers for the tests. Real Caffe runs them too, on Python 3.6."""

import numpy as np

import caffe

CALLS = []


class Scaled(caffe.Layer):
    """Multiplies by a parameter that learns."""

    def setup(self, bottom, top):
        self.blobs.add_blob(1)
        self.blobs[0].data[0] = float(self.param_str)

    def reshape(self, bottom, top):
        CALLS.append("reshape")
        top[0].reshape(*bottom[0].data.shape)

    def forward(self, bottom, top):
        CALLS.append("forward")
        top[0].data[...] = self.blobs[0].data[0] * bottom[0].data

    def backward(self, top, propagate_down, bottom):
        CALLS.append(f"backward {[bool(each) for each in propagate_down]}")
        self.blobs[0].diff[0] += (top[0].diff * bottom[0].data).sum()
        if propagate_down[0]:
            bottom[0].diff[...] = self.blobs[0].data[0] * top[0].diff


class Counting(Scaled):
    """Also changes its parameter itself, by `growth`."""

    growth = 0.01

    def backward(self, top, propagate_down, bottom):
        super().backward(top, propagate_down, bottom)
        self.blobs[0].data[0] += self.growth


class Squash(caffe.Layer):
    """Works in place."""

    def setup(self, bottom, top):
        pass

    def reshape(self, bottom, top):
        pass

    def forward(self, bottom, top):
        top[0].data[...] = np.tanh(bottom[0].data)

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = top[0].diff * (1 - top[0].data ** 2)


class SquaredLoss(caffe.Layer):
    """Like many such layers, it ignores its top's gradient."""

    def setup(self, bottom, top):
        pass

    def reshape(self, bottom, top):
        top[0].reshape(1)

    def forward(self, bottom, top):
        self.errors = bottom[0].data - bottom[1].data
        top[0].data[0] = (self.errors**2).sum() / len(self.errors) / 2

    def backward(self, top, propagate_down, bottom):
        CALLS.append(f"backward {[bool(each) for each in propagate_down]}")
        bottom[0].diff[...] = self.errors / len(self.errors)


class KeepPositive(caffe.Layer):
    """Keeps the first sample, and those whose first value is positive, so only `forward` knows the shapes."""

    def setup(self, bottom, top):
        for i in range(len(top)):
            top[i].reshape(1, *bottom[i].data.shape[1:])

    def reshape(self, bottom, top):
        pass

    def forward(self, bottom, top):
        CALLS.append("forward")
        self.kept = bottom[0].data.reshape(bottom[0].num, -1)[:, 0] > 0
        self.kept[0] = True
        for i in range(len(top)):
            top[i].reshape(*bottom[i].data[self.kept].shape)
            top[i].data[...] = bottom[i].data[self.kept]

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = 0
        bottom[0].diff[self.kept] = top[0].diff


class Note(caffe.Layer):
    """Has no top."""

    def setup(self, bottom, top):
        pass

    def reshape(self, bottom, top):
        pass

    def forward(self, bottom, top):
        CALLS.append(round(float(bottom[0].data.sum()), 2))


class Samples(caffe.Layer):
    """Numbered samples with their targets. As in FCN, `reshape` loads them, and their size may vary."""

    def setup(self, bottom, top):
        settings = dict(pair.split("=") for pair in self.param_str.split())
        self.batch, self.sizes = int(settings["batch"]), int(settings.get("sizes", 1))
        self.noise = float(settings.get("noise", 0))
        self.number, self.stride = 0, 1
        if "shards" in settings:
            self.number, self.stride = caffe.solver_rank(), caffe.solver_count()

    def reshape(self, bottom, top):
        random = np.random.RandomState(self.number)
        self.x = random.randn(self.batch, 3, 4 + self.number % self.sizes, 5)
        self.x += self.noise * np.random.randn(*self.x.shape)
        self.y = random.randn(self.batch, 2)
        top[0].reshape(*self.x.shape)
        top[1].reshape(*self.y.shape)

    def forward(self, bottom, top):
        top[0].data[...], top[1].data[...] = self.x, self.y
        self.number += self.stride


class Failing(caffe.Layer):
    """Raises in the call of the method that `param_str` names, once it has made `patience` others."""

    patience = 0

    def check(self, method):
        if method == self.param_str:
            self.patience -= 1
            if self.patience == -1:
                raise LookupError("no such thing in " + method)

    def setup(self, bottom, top):
        self.check("setup")

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        self.check("forward")
        top[0].data[...] = bottom[0].data

    def backward(self, top, propagate_down, bottom):
        self.check("backward")
        bottom[0].diff[...] = top[0].diff
