"""The result of a fit, which evaluation, logging and the training charts read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from topeka.regression.columns import Vector
from topeka.regression.linear.fit import (
    DescentPath,
)
from topeka.regression.missing_values.fallbacks import MAX_FALLBACK_ROWS
from topeka.regression.missing_values.unknown_values import CrossValidatedModel
from topeka.regression.model import Model
from topeka.regression.training_data.encoding import TrainingSummary
from topeka.regression.training_data.rows import (
    TrainingRows,
)


@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted model, with the data and the intermediate results that its evaluation needs."""

    model: Model  # fitted on all rows
    hold_out_model: Model | None  # fitted without the held-out rows, if there are enough of them
    descent: DescentPath  # of the linear model, whichever kind is selected
    summary: TrainingSummary
    sample: TrainingRows
    predicted: Vector  # the out-of-fold prediction for each row of the sample
    held_out: TrainingRows  # at most about as many rows as a sample
    submodels: Sequence[CrossValidatedModel] = ()  # for each of `model.submodels`

    def to_cross_validated_model(self) -> CrossValidatedModel:
        """Return the model with up to 50,000 rows of the sample and their out-of-fold
        predictions.
        """
        row_slice = slice(None, None, math.ceil(len(self.sample) / MAX_FALLBACK_ROWS))
        return CrossValidatedModel(
            self.model, self.sample.take_rows(row_slice), self.predicted[row_slice]
        )

    @cached_property
    def held_out_predicted(self) -> Vector:
        return (self.hold_out_model or self.model).formula.predict(self.held_out.columns)
