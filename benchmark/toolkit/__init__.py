"""What methods share: the MAML learner, networks, heads, k-means and PCA."""

from ..contract.faults import memory_advice
from ..contract.images import resize
from ..contract.options import Count, Rate, Steps
from ..devices.precision import mixed_precision
from .augment import Views
from .clustering import Clustering, Projection, capped_clusters, kmeans, pca, rescaled_partitions
from .dino import DINO_PRESETS, Dino, DinoOptions, DinoSize, UsesDino, dino_features, pad_labels
from .encoding import encode_all
from .heads import centroid_scores, one_hot, ridge_scores
from .maml.learners import AdaptationOptions, Learner
from .maml.training import LearnerOptions, meta_train
from .resnet import ResNet

__all__ = [
    "DINO_PRESETS",
    "AdaptationOptions",
    "Clustering",
    "Count",
    "Dino",
    "DinoOptions",
    "DinoSize",
    "Learner",
    "LearnerOptions",
    "Projection",
    "Rate",
    "ResNet",
    "Steps",
    "UsesDino",
    "Views",
    "capped_clusters",
    "centroid_scores",
    "dino_features",
    "encode_all",
    "kmeans",
    "memory_advice",
    "meta_train",
    "mixed_precision",
    "one_hot",
    "pad_labels",
    "pca",
    "rescaled_partitions",
    "resize",
    "ridge_scores",
]
