"""The registry of report sections. To add one, define a `Section` in a file of this package and list it here."""

from nodelore.runs.report.sections import (
    binary,
    classification,
    links,
    model,
    node_map,
    prediction_errors,
    recommendations,
    regression,
)

SECTIONS = (
    node_map.MAP,
    classification.CLASS_SCORES,
    classification.PREDICTED_CLASSES,
    classification.CONFUSION,
    binary.CURVES,
    binary.THRESHOLDS,
    regression.FIT,
    regression.ERROR_BY_DEGREE,
    recommendations.LIST_METRICS,
    links.ROC,
    recommendations.EXAMPLE_LISTS,
    prediction_errors.SCORE_BY_DEGREE,
    model.IMPORTANCES,
    model.CLASS_WORDS,
    prediction_errors.MISTAKES,
    regression.LARGEST_ERRORS,
    classification.COVERAGE,
    model.ENSEMBLE_WEIGHTS,
    model.MAD,
    model.ATTENTION,
)
"""In page order."""
