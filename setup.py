import re
from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).parent

# TensorFlow 1.15 has no wheel past Python 3.7, and 2.15 is the last release with Estimator.
TF1 = "python_version < '3.8'"
TF2 = "python_version >= '3.8'"

CORE = [
    f"tensorflow==1.15.5; {TF1}",
    f"tensorflow>=2.15.1,<2.16; {TF2}",
    "numpy>=1.18,<2",
    f"protobuf>=3.20,<3.21; {TF1}",  # 1.15's generated code does not load on later ones.
    f"protobuf>=3.20.3,<5; {TF2}",
    f"setuptools<80; {TF2}",  # TensorBoard 2.15 imports pkg_resources, which later ones warn of, then drop.
    "gym==0.26.2",
    "absl-py>=1.0",
    "psutil>=5.9",
    "pydantic>=2.5,<3",
    "PyYAML>=6",
    "scipy>=1.5",
    "threadpoolctl>=3.1",
    "tqdm>=4.60",
    "typing-extensions>=4.6",
]

EXTRAS = {
    "serve": ["starlette>=0.27", "uvicorn>=0.22", "h11>=0.14", "prometheus-client>=0.17"],
    "onnx": [
        "tf2onnx>=1.16",
        "onnx>=1.14,<1.18",  # Later ones can need a newer ml_dtypes than TensorFlow 2.15 allows.
        "onnxruntime>=1.10",
    ],
    "report": ["matplotlib>=3.5"],
    "tune": ["optuna>=4.0"],
    # Later versions of DuckDB have no wheel for Python 3.7, and would be compiled from source.
    "tables": [
        "duckdb>=1.2",
        "duckdb<1.3; python_version < '3.8'",
        "ftfy>=6",
        "h5py>=2.10",
        "openpyxl>=3.1",
        "pillow>=9",
    ],
    "video": ["imageio>=2.31", "imageio-ffmpeg>=0.5", "pygame>=2.1"],
    # The way to keep Ray on loopback depends on its version. This one imports pkg_resources.
    "ray": ["ray==2.7.2", "setuptools<80"],
    "box2d": ["Box2D==2.3.10", "pygame>=2.1"],
    "mujoco": ["mujoco==2.3.3", "imageio>=2.31"],  # 2.3.6 rejects gym's Hopper.
    "minatar": ["minatar==1.0.15", "gymnasium>=0.26.3"],
    "popgym": ["popgym==1.0.6"],
    "atari": ["ale-py==0.8.1", "opencv-python-headless>=4.5"],
    "gymnasium": ["gymnasium>=0.26.3"],
    "dev": [
        "pytest",
        "pytest-xdist",
        "hypothesis",
        "ruff",
        "mypy",
        "types-PyYAML",
        "pip",
        "wheel",
        f"tensorflow-serving-api==2.15.1; {TF2}",
    ],
}


class BuildWithPresets(build_py):
    """Copies configs/ into the built package, so that presets are found outside a clone."""

    def run(self):
        super().run()
        target = Path(self.build_lib, "rl_estimator", "presets")
        self.mkpath(str(target))
        for preset in (ROOT / "configs").glob("*.yaml"):
            self.copy_file(str(preset), str(target / preset.name))


def read_version():
    source = (ROOT / "rl_estimator" / "__init__.py").read_text(encoding="utf-8")
    return re.search(r'^__version__ = "(.+)"', source, re.MULTILINE).group(1)


setup(
    name="rl_estimator",
    version=read_version(),
    description="A reinforcement-learning trainer on TensorFlow's Estimator",
    packages=find_packages(include=["rl_estimator", "rl_estimator.*"]),
    include_package_data=True,
    python_requires=">=3.7,!=3.8.*,<3.12",
    install_requires=CORE,
    extras_require=EXTRAS,
    entry_points={"console_scripts": ["rl-estimator = rl_estimator.cli.main:main"]},
    cmdclass={"build_py": BuildWithPresets},
)
