# On Arm, or for TensorFlow 2.15: --build-arg PYTHON=3.11 --build-arg TENSORFLOW=2.15
ARG PYTHON=3.7
FROM python:${PYTHON}-slim-bookworm
ARG TENSORFLOW=1.15
# For example: --build-arg EXTRAS=serve,onnx
ARG EXTRAS=
# With --build-arg COMPILER= the image is smaller, and runs use XLA in place of compiled C.
ARG COMPILER="gcc libc6-dev"

RUN if [ -n "$COMPILER" ]; then apt-get update \
    && apt-get install --yes --no-install-recommends $COMPILER && rm -rf /var/lib/apt/lists/*; fi
COPY . /opt/source
RUN python -m venv /opt/venv \
    && PIP_CONSTRAINT=/opt/source/requirements/tensorflow-${TENSORFLOW}.txt \
       /opt/venv/bin/pip install --no-cache-dir "/opt/source${EXTRAS:+[$EXTRAS]}"
ENV PATH=/opt/venv/bin:$PATH

# The folders exist beforehand, so that a volume mounted on one belongs to this user.
RUN useradd --create-home --uid 1000 trainer \
    && install -d -o 1000 /home/trainer/runs /home/trainer/exports
USER 1000
WORKDIR /home/trainer

ENTRYPOINT ["rl-estimator"]
CMD ["train", "--config=dqn_cartpole", "--model_dir=runs/dqn_cartpole"]
