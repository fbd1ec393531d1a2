"""Builds the package. The configs lie beside it in a checkout, and inside it in a wheel."""

from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="anyway-jax",
    version="0.1.0",
    description="Few-shot learning in JAX for any way, any shot and any share of labels",
    long_description=(Path(__file__).parent / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11",
    packages=[*find_packages(include=["anyway_jax*"]), "anyway_jax.configs"],
    package_dir={"anyway_jax": "anyway_jax", "anyway_jax.configs": "configs"},
    package_data={"": ["py.typed", "*.pyi", "*.html", "*.jinja"]},
    entry_points={"console_scripts": ["anyway-jax = anyway_jax.cli:main"]},
    install_requires=[
        "absl-py>=2.0",
        "chex>=0.1.90",
        "filelock>=3.12",
        "flax>=0.11",
        "huggingface-hub>=0.26",
        "jax>=0.7.2",
        "jaxlib>=0.7.2",
        "jaxtyping>=0.3",
        "jinja2>=3.1",
        "lazy-loader>=0.4",
        "matplotlib>=3.8",
        "ml-collections>=1.0",
        "numpy>=2.0",
        "optax>=0.2.6",
        "orbax-checkpoint>=0.11.24",
        "pillow>=10.3",
        "platformdirs>=4.0",
        "pooch>=1.8",
        "psutil>=5.9",
        "rich>=14.0",
        "safetensors>=0.4",
        "scikit-learn>=1.6",
        "tensorboardx>=2.6",
        "tensorflow-datasets>=4.9",
    ],
    extras_require={
        "cuda": ["jax[cuda12]"],
        "tpu": ["jax[tpu]"],
        "heic": ["pillow-heif>=0.16"],
        "test": ["hypothesis", "pytest>=8", "pytest-xdist"],
        "lint": ["build", "import-linter", "mypy", "ruff"],
    },
)
