"""Builds the package. The configs lie beside it in a checkout, and inside it in a wheel."""

from pathlib import Path

from setuptools import find_packages, setup

FEATURES = {
    "export": ["flatbuffers>=24.3"],
    "hdf5": ["h5py>=3.10"],
    "heic": ["pillow-heif>=0.16"],
    "html": ["jinja2>=3.1"],
    "xlsx": ["openpyxl>=3.1"],
    "xmp": ["lxml>=5.2"],
}
"""The extras that one feature each needs."""

# The labelling page reads every kind of table, and makes every output.
FEATURES["label"] = [
    *("aiohttp>=3.10", "threadpoolctl>=3.1"),
    *(package for extra in ("html", "xlsx", "xmp") for package in FEATURES[extra]),
]
EVERY_FEATURE = sorted({package for packages in FEATURES.values() for package in packages})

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
    package_data={
        "anyway_jax": [
            "py.typed",
            "*.pyi",
            "weights/*/*",
            "photos/app/static/*",
            "reports/records/*/*",
        ]
    },
    entry_points={"console_scripts": ["anyway-jax = anyway_jax.cli:main"]},
    install_requires=[
        "absl-py>=2.0",
        "chardet>=7.8",
        "chex>=0.1.90",
        "filelock>=3.30",
        "flax>=0.11",
        "huggingface-hub>=0.26",
        "jax>=0.7.2,!=0.12.2",  # The NNX of Flax 0.12.12 does not import with that release.
        "jaxlib>=0.7.2",
        "jaxtyping>=0.3",
        "joblib>=1.4",
        "lazy-loader>=0.4",
        "matplotlib>=3.8",
        "ml-collections>=1.0",
        "natsort>=8.2",
        "numpy>=2.0",
        "optax>=0.2.6",
        "orbax-checkpoint>=0.11.24",
        "pathvalidate>=3.2",
        "pillow>=10.3",
        "platformdirs>=4.0",
        "pooch>=1.8",
        "psutil>=5.9",
        "requests>=2.28",
        "rich>=14.0",
        "safetensors>=0.4",
        "scikit-learn>=1.6",
        "scipy>=1.11",
        "tabulate>=0.9",
        "tensorboardx>=2.6",
        "tqdm>=4.62",
        # It needs array_record, which has no build for newer Pythons. Only `tfds:` data uses it.
        "tensorflow-datasets>=4.9.10; python_version < '3.15'",
    ],
    extras_require={
        "cuda": ["jax[cuda12]"],
        "tpu": ["jax[tpu]"],
        **FEATURES,
        "all": EVERY_FEATURE,
        "test": [
            *EVERY_FEATURE,
            "hypothesis",
            "importlib-resources",
            "ipykernel",
            "nbclient",
            "playwright",
            "pytest>=8",
            "pytest-xdist",
        ],
        "docs": ["mkdocs>=1.6,<2", "mkdocs-material>=9.5", "mkdocstrings[python]>=0.29"],
        "benchmark": ["higher", "torch", "torchopt", "transformers"],
        "lint": ["import-linter", "mypy", "ruff", "uv>=0.8"],
    },
)
