"""A benchmark suite and leaderboard for diverse few-shot image tasks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from .contract.method import Method as Method
    from .contract.options import Options as Options
    from .contract.run import Run as Run
    from .contract.training_data import LabelledData as LabelledData
    from .contract.training_data import TrainingData as TrainingData
    from .diversity.iou import iou_diversity as iou_diversity
    from .diversity.iou import partition_distance as partition_distance
    from .errors import InputError as InputError
    from .errors import NotApplicable as NotApplicable
    from .errors import RunError as RunError
    from .methods.feature_method import FeatureMethod as FeatureMethod
    from .methods.partition_method import PartitionMethod as PartitionMethod
    from .own_data.add import add_data as add_data
    from .results.result import Result as Result
    from .results.result import load_result as load_result
    from .runs.evaluation import evaluate as evaluate
    from .runs.slurm import SlurmOptions as SlurmOptions
    from .tasks.partitions import attribute_partitions as attribute_partitions

# Loaded on first use, so that the command line and the leaderboard start without torch.
_EXPORTS = {
    "FeatureMethod": "methods.feature_method",
    "InputError": "errors",
    "LabelledData": "contract.training_data",
    "Method": "contract.method",
    "NotApplicable": "errors",
    "Options": "contract.options",
    "PartitionMethod": "methods.partition_method",
    "Result": "results.result",
    "Run": "contract.run",
    "RunError": "errors",
    "SlurmOptions": "runs.slurm",
    "TrainingData": "contract.training_data",
    "add_data": "own_data.add",
    "attribute_partitions": "tasks.partitions",
    "evaluate": "runs.evaluation",
    "iou_diversity": "diversity.iou",
    "load_result": "results.result",
    "partition_distance": "diversity.iou",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name in _EXPORTS:
        return getattr(import_module(f".{_EXPORTS[name]}", __name__), name)
    if name in ("toolkit", "dress"):
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module 'fewdiv' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
