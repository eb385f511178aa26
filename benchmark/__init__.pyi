from . import dress as dress
from . import toolkit as toolkit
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
from .leaderboard.api import compare as compare
from .leaderboard.api import load_results as load_results
from .learners import MetaLearner as MetaLearner
from .methods.episode_method import EpisodeMethod as EpisodeMethod
from .methods.episode_method import Reply as Reply
from .methods.feature_method import FeatureMethod as FeatureMethod
from .methods.feature_method import HeadOptions as HeadOptions
from .methods.handed_in import build_encoder as build_encoder
from .methods.heads.table import HeadName as HeadName
from .methods.loaded import load_code as load_code
from .methods.partition_method import PartitionMethod as PartitionMethod
from .own_data.add import add_data as add_data
from .results.result import Result as Result
from .results.result import load_result as load_result
from .runs.check import check as check
from .runs.evaluation import evaluate as evaluate
from .runs.found_factors import factors as factors
from .runs.labelling import predict as predict
from .runs.loaded_suite import load_suite as load_suite
from .runs.own_fits import load_method as load_method
from .runs.slurm import SlurmOptions as SlurmOptions
from .tasks.partitions import attribute_partitions as attribute_partitions

__version__: str
_started: float
