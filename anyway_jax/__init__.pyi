# The public API. `__init__.py` reads this list and imports each name on first use.

from . import augmentations, clustering, datasets, evaluation, step_rules, testing
from .encoders.batch_norm import BatchNorm
from .encoders.conv4 import Conv4
from .encoders.features import Features
from .encoders.foreign import PlainEncoder
from .encoders.pretrained.module import pretrained
from .encoders.resnets import ResNet12, WideResNet
from .encoders.small_networks import MLP, Identity, LeakyConvNet, PairedConvNet
from .episodes.building import make_episode, make_support
from .episodes.episode import Episode, Support
from .episodes.meta_dataset import meta_dataset_source
from .episodes.pool import Pool, make_pool
from .episodes.sampling import sample_episode
from .episodes.shape import EpisodeShape
from .episodes.sources import EpisodeSource
from .errors import InputError, RunError
from .methods.bande import bande, bande_head
from .methods.baselines.graph_network import graph_network
from .methods.baselines.memory_network import memory_network
from .methods.baselines.reptile import reptile
from .methods.baselines.supervised import supervised
from .methods.heads.cosine import cosine, cosine_head
from .methods.heads.from_logits import make_head
from .methods.heads.laplacian_shot import laplacian_shot_head
from .methods.heads.lda import lda_head
from .methods.heads.looks import looks_head
from .methods.heads.nearest_neighbour import nearest_neighbour, nearest_neighbour_head
from .methods.heads.protonet import protonet, protonet_head
from .methods.heads.pt_map import pt_map_head
from .methods.heads.refined import refined_head
from .methods.heads.ridge import ridge_head
from .methods.heads.soft_kmeans import soft_kmeans, soft_kmeans_head
from .methods.heads.tim import tim_head
from .methods.inner_loop import StepRule, inner_loop
from .methods.learner import Aux, Learner, Prediction, Spec
from .methods.maml import maml
from .methods.metric import metric_learner
from .methods.pretraining import pretraining
from .methods.semantics import with_semantic_memory
from .photos.classifier import FewShotClassifier
from .reports.writing import report
from .runs.config import make_config
from .runs.evaluating import evaluate
from .runs.loading import Model, load, save
from .runs.presets import load_config
from .runs.training import Outcome, train

__all__ = [
    "MLP",
    "Aux",
    "BatchNorm",
    "Conv4",
    "Episode",
    "EpisodeShape",
    "EpisodeSource",
    "Features",
    "FewShotClassifier",
    "Identity",
    "InputError",
    "LeakyConvNet",
    "Learner",
    "Model",
    "Outcome",
    "PairedConvNet",
    "PlainEncoder",
    "Pool",
    "Prediction",
    "ResNet12",
    "RunError",
    "Spec",
    "StepRule",
    "Support",
    "WideResNet",
    "augmentations",
    "bande",
    "bande_head",
    "clustering",
    "cosine",
    "cosine_head",
    "datasets",
    "evaluate",
    "evaluation",
    "graph_network",
    "inner_loop",
    "laplacian_shot_head",
    "lda_head",
    "load",
    "load_config",
    "looks_head",
    "make_config",
    "make_episode",
    "make_head",
    "make_pool",
    "make_support",
    "maml",
    "memory_network",
    "meta_dataset_source",
    "metric_learner",
    "nearest_neighbour",
    "nearest_neighbour_head",
    "pretrained",
    "pretraining",
    "protonet",
    "protonet_head",
    "pt_map_head",
    "refined_head",
    "report",
    "reptile",
    "ridge_head",
    "sample_episode",
    "save",
    "soft_kmeans",
    "soft_kmeans_head",
    "step_rules",
    "supervised",
    "testing",
    "tim_head",
    "train",
    "with_semantic_memory",
]
