"""The shipped learners. To add one, write it as `docs/learners.md` says, and list it here."""

from .base import MetaLearner
from .heads import Anil, ProtoNet, Ridge
from .in_context import InContext
from .maml import FirstOrderMaml, Maml, Reptile
from .on_partitions import Gated, Infer

LEARNERS: dict[str, type[MetaLearner]] = {
    "gated": Gated,
    "infer": Infer,
    "maml": Maml,
    "fomaml": FirstOrderMaml,
    "reptile": Reptile,
    "anil": Anil,
    "protonet": ProtoNet,
    "ridge": Ridge,
    "in-context": InContext,
}
