"""What training adds to each task of `runtime/tasks`: its batches, augmentation and loss."""

from archspec.ir.preprocess import Task
from archspec.training.tasks.base import Objective
from archspec.training.tasks.classify import ClassifyObjective
from archspec.training.tasks.multilabel import MultilabelObjective
from archspec.training.tasks.regress import RegressObjective
from archspec.training.tasks.restore import RestoreObjective
from archspec.training.tasks.segment import SegmentObjective

OBJECTIVES: dict[Task, type[Objective]] = {
    "classify": ClassifyObjective,
    "multilabel": MultilabelObjective,
    "regress": RegressObjective,
    "segment": SegmentObjective,
    "restore": RestoreObjective,
}
