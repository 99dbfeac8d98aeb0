# UNBUILT: this file has not been built yet.
#
#   docker build -t learner .
#   docker run --gpus all --shm-size=1g --user "$(id -u)" -v "$PWD:/job" learner \
#     learner launch -- --solver solver.prototxt

ARG CUDA=12.9.1

FROM nvidia/cuda:${CUDA}-cudnn-devel-ubuntu24.04 AS build
COPY . /source
RUN /source/tools/build -DLEARNER_CUDA=ON -DLEARNER_TESTS=OFF && /source/tools/package

FROM nvidia/cuda:${CUDA}-cudnn-runtime-ubuntu24.04
COPY --from=build /source/build/learner_*.deb /tmp/
RUN apt-get update \
  && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends /tmp/learner_*.deb \
  && rm -rf /tmp/learner_*.deb /var/lib/apt/lists/*
WORKDIR /job
CMD ["learner", "--help"]
