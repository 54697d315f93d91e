"""Several models, scored and explained on the same held-out rows."""

import copy
import shutil
from collections.abc import Mapping
from dataclasses import replace
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from sklearn_xai._data.association import correlated_clusters
from sklearn_xai._data.background import Background, large_background_size
from sklearn_xai._data.validation import check_count, check_option, find_columns
from sklearn_xai._explainers.interface import training_set
from sklearn_xai._explainers.shap.explainer import SHAPExplainer
from sklearn_xai._models.wrappers import (
    as_model,
    is_unfitted_stack,
    needs_fit,
    tags_of,
    unfitted_twin,
)
from sklearn_xai._reports.evaluation import Evaluation
from sklearn_xai._reports.findings import MAX_CLUSTERED_COLUMNS, Findings
from sklearn_xai._reports.folds import Fold, make_folds, with_importance_rows
from sklearn_xai._reports.provenance import provenance
from sklearn_xai._reports.scores import Scoring
from sklearn_xai._reports.target import Target, check_tasks
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.storage import Storable, stored_as_dict
from sklearn_xai._utils.types import Rows

_MAX_MODELS = 10
_BACKGROUND_ROWS = 4000


class ModelComparison(Storable, BaseEstimator):
    """Cross-validate models, explain them on the same held-out rows, and write a report.

    All models are explained in the input columns, against one background and on one scale:
    the probability of one class, or the target's units.

    Parameters
    ----------
    estimators : dict
        From a name to an unfitted model or Pipeline; up to ten. All are regressors, or all are
        classifiers with `predict_proba`.
    scoring : str, callable, list or dict, optional
        Any scikit-learn scorer, or several, of which the first ranks the models. By default,
        classifiers get ROC AUC, average precision, log loss, Brier score and accuracy, and
        regressors get R², the root mean squared error and the mean absolute error.
    cv : "auto", int, splitter or "prefit", default="auto"
        "auto" makes five shuffled folds, stratified for classifiers. It and a count keep
        `groups` whole. "prefit" takes fitted models, and says that none has seen `fit`'s rows.
    output : label, int or (target, label), optional
        The class or target that is explained; by default the last class, or the first target. It
        is also the positive class of the scorers. If there are more than two classes and none is
        named, the last one with at least 1% of the rows is explained, and ROC AUC and average
        precision are means over the classes.
    segments : list of column names or positions, optional
        The models are also scored within each level, or each quantile band, of these columns.
    display_names : dict, optional
        From a column's name to its label in the report.
    max_rows : int or None, default=300
        How many held-out rows `explanations_` has. The SHAP importances take a third as many, drawn
        and weighted so that rare values count. Scores use all.
    include_rows : bool, default=True
        If False, the report shows no individual's data: no row, dot or rug, and no feature value
        that fewer than ten rows share. It still counts the classes. This object still holds rows.
    n_jobs : int, optional
        The number of workers.
    random_state : int, RandomState or None, default=0
        Seeds the folds and the samples. The models keep their own seeds.
    progress : "auto" or bool, default="auto"
        Whether to show a bar during long work.

    Attributes
    ----------
    scores_ : DataFrame
        A row per model. Each scorer has a column of means, and one of standard deviations over
        the folds: "r2" and "r2_std". As in scikit-learn, losses are negated: "neg_log_loss".
    baseline_scores_ : Series
        The scores of a baseline without features, which predicts the training rows' mean or their
        share of each class.
    training_scores_ : DataFrame
        The scores on up to 2,000 of each fold's training rows. NaN with `cv="prefit"`.
    fold_scores_ : DataFrame
        A row per fold, and columns (scorer, model). A single held-out set is cut into five.
    fit_times_, predict_times_ : Series
        The seconds that each model took to train, and to predict the held-out rows, in all folds.
    predictions_ : HeldOutPredictions
        What each model predicted for the held-out rows. The performance plots read it.
    checks_ : DataFrame
        A row per finding, with the columns "check", "model", "feature" and "message". The checks
        are "leakage", "id_feature", "duplicate_rows", "overfitting", "no_gain", "calibration",
        "few_positives" and "effect_direction".
    best_model_ : str
        The name of the model with the highest mean of the first scorer.
    importances_ : DataFrame
        A row per feature, and columns (method, model). The methods are "shap", "permutation",
        "sage" and, for tree models, "gini".
    loss_gaps_ : DataFrame
        How much more log loss or squared error the best model saves through each feature than each
        other model does. The columns are ("gap", model) and ("standard_error", model).
    segment_scores_ : DataFrame
        A row per (column, segment) of `segments`, with its size and columns (scorer, model).
    weakest_segments_ : DataFrame
        The few segments in which the best model's loss is highest, with sizes and 95% intervals.
    provenance_ : dict
        The models' parameters, the splitter, the seed, the classes' sizes, versions and the date.
    explanations_ : dict of Explanation
        Each model's SHAP values of the same rows, each from the fold that held it out.
    background_ : array, sparse matrix or frame
        The background of all models and folds: up to 4,000 rows. Deep trees and RBF kernels use
        100 rows that are matched to it.

    References
    ----------
    Nadeau, C. and Bengio, Y. (2003). Inference for the generalization error. Machine Learning,
    52(3). The report's interval for the best model's lead follows it.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import LinearRegression
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> from sklearn_xai import ModelComparison
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> models = {"linear": LinearRegression(), "tree": DecisionTreeRegressor(max_depth=3)}
    >>> comparison = ModelComparison(models).fit(X, y)
    >>> comparison.best_model_
    'linear'
    >>> comparison.importances_["shap"].shape
    (10, 2)
    """

    _findings = stored_as_dict(Findings)

    def __init__(
        self,
        estimators: Mapping[str, Any],
        *,
        scoring: Any = None,
        cv: Any = "auto",
        output: Any = None,
        segments: Any = None,
        display_names: Mapping[Any, str] | None = None,
        max_rows: int | None = 300,
        include_rows: bool = True,
        n_jobs: int | None = None,
        random_state: Any = 0,
        progress: bool | str = "auto",
    ) -> None:
        self.estimators = estimators
        self.scoring = scoring
        self.cv = cv
        self.output = output
        self.segments = segments
        self.display_names = display_names
        self.max_rows = max_rows
        self.include_rows = include_rows
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progress = progress

    def fit(
        self, X: Rows, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        """Fit, score and explain each model in each fold.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_rows, n_features)
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
        sample_weight : array-like of shape (n_rows,), optional
            Weights the models' fits, the background, the scores and the importances.
        groups : array-like of shape (n_rows,), optional
            Rows that belong in the same fold.
        **params
            For every model's `fit`. Those with an entry per row follow their rows into the folds.

        Returns
        -------
        self
        """
        classifies = self._check_parameters()
        if y is None:
            raise ValueError("ModelComparison requires y to be passed, but the target y is None.")
        split_params = {} if groups is None else {"groups": groups}
        sets = {
            name: training_set(SHAPExplainer(model), X, y, sample_weight, params | split_params)
            for name, model in self.estimators.items()
        }
        sets = {name: replace(each, split_params=split_params) for name, each in sets.items()}
        data = next(iter(sets.values()))
        table, target = data.table, Target.of(data, self.output, self._known_classes(classifies))
        self._labels(table.names)
        segments = find_columns(_as_list(self.segments), table.names, "segments")
        seed = check_random_state(self.random_state).randint(2**31)
        rng, workers = np.random.default_rng(seed), Workers(self.n_jobs, self.progress)
        needs_classes = self.scoring is not None or not target.is_multiclass
        folds = make_folds(data, self.cv, self.max_rows, classifies, needs_classes, seed)
        self._check_class_is_known(target, folds)
        size = min(large_background_size(table), _BACKGROUND_ROWS)
        tests = [fold.test for fold in folds]
        evaluation = Evaluation(
            models=self.estimators,
            data=sets,
            target=target,
            scoring=Scoring.of(self.scoring, target, self.output is not None, tests),
            background=Background.sample(table, data.weights, size, rng),
            clusters=correlated_clusters(table) if table.n_columns <= MAX_CLUSTERED_COLUMNS else [],
            n_folds=len(folds),
            seed=seed,
            workers=workers if len(folds) == 1 else Workers(),
        ).with_last_fits(folds[-1], workers)
        folds = with_importance_rows(folds, data, seed, evaluation.last_predictions)
        results = workers.map(evaluation, folds, len(folds), label="Folds", trains_model=True)
        origin = provenance(self.get_params(deep=False), data, target, folds)
        self._publish(Findings.of(evaluation, folds, list(results), segments, origin))
        self.background_ = evaluation.background.table.native
        return self

    def _publish(self, found: Findings) -> None:
        """Keep the findings, and show their numbers in the public attributes."""
        self._findings = found
        self.scores_, self.fold_scores_ = found.scores, found.fold_scores
        self.baseline_scores_, self.training_scores_ = found.baseline_scores, found.training_scores
        self.fit_times_, self.predict_times_ = found.fit_times, found.predict_times
        self.best_model_, self.predictions_ = found.ranking[0], found.held_out
        self.importances_, self.explanations_ = found.importances, found.explanations
        self.loss_gaps_, self.provenance_ = found.loss_gaps, found.provenance
        self.segment_scores_, self.weakest_segments_ = found.segment_scores, found.weakest_segments
        self.checks_ = found.checks_with({name: name for name in found.importances.index})

    def to_html(self, path: str | Path | None = None, *, title: str = "Model comparison") -> Any:
        """Write the report as one file that needs no network.

        Parameters
        ----------
        path : str or Path, optional
            An earlier file there is replaced only once the new one is complete.
        title : str, default="Model comparison"

        Returns
        -------
        None, or without `path` the page as a string
        """
        from sklearn_xai._reports.page import render

        check_is_fitted(self)
        target = None if path is None else Path(path).expanduser().resolve()
        if target and not target.parent.is_dir():
            raise FileNotFoundError(f"There is no folder {target.parent}. Create it first.")
        labels = self._labels(self.importances_.index.tolist())
        page = render(self._findings, title, labels, bool(self.include_rows))
        if target is None:
            return page
        with TemporaryDirectory(dir=target.parent) as folder:
            draft = Path(folder, "report.html")
            draft.write_text(page, encoding="utf-8")
            if target.is_file():
                shutil.copymode(target, draft)
            draft.replace(target)
        return None

    def _repr_html_(self) -> str | None:
        """The report in a frame of its own, so that its styles stay out of the notebook."""
        if not hasattr(self, "scores_"):
            return None
        return (
            '<iframe sandbox="allow-scripts" title="Model comparison" '
            f'style="width:100%;height:720px;border:0" srcdoc="{escape(self.to_html())}"></iframe>'
        )

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        page = self._repr_html_()
        return {"text/html": page} if page else super()._repr_mimebundle_(**options)

    def __sklearn_clone__(self) -> Self:
        if not isinstance(self.estimators, Mapping):
            return super().__sklearn_clone__()
        shell = copy.copy(self)  # A plain clone would unfit the fitted models.
        shell.estimators = {}
        twin = BaseEstimator.__sklearn_clone__(shell)
        twin.estimators = {
            k: unfitted_twin(m) if needs_fit(m) else m for k, m in self.estimators.items()
        }
        return twin

    def _check_parameters(self) -> bool:
        """Return whether the models classify."""
        check_count("max_rows", self.max_rows, also=[None])
        check_option("progress", self.progress, ["auto", True, False])
        if isinstance(self.cv, str):
            check_option("As a string, cv", self.cv, ["auto", "prefit"])
        models = self.estimators
        if not (isinstance(models, Mapping) and 0 < len(models) <= _MAX_MODELS):
            raise ValueError(
                f"estimators must be a dict of 1 to {_MAX_MODELS} names and models, such as "
                f"{{'forest': forest}}; got {models!r}."
            )
        check_tasks(models, self.scoring is not None)
        kinds = {}
        for name, model in models.items():
            kind = getattr(tags_of(model), "estimator_type", None)
            has_probabilities = hasattr(as_model(model), "predict_proba")
            has_probabilities |= kind == "classifier" and is_unfitted_stack(model)
            if needs_fit(model) == self._is_prefit:
                raise ValueError(
                    f"The model {name!r} " + (_UNFITTED if self._is_prefit else _FITTED)
                )
            if not self._is_prefit and (part := _frozen_predictor(model)):
                raise ValueError(f"The part {part!r} of the model {name!r} {_FROZEN}")
            if kind == "classifier" and not has_probabilities:
                raise ValueError(
                    f"Classifiers are compared by their probabilities, but {name!r} has no "
                    "predict_proba. Wrap it in CalibratedClassifierCV."
                )
            kinds[has_probabilities] = name
        if len(kinds) > 1:
            raise ValueError(
                f"{kinds[True]!r} is a classifier and {kinds[False]!r} is not, so they share no "
                "scale. Compare each kind apart."
            )
        return True in kinds

    @property
    def _is_prefit(self) -> bool:
        return isinstance(self.cv, str) and self.cv == "prefit"

    def _labels(self, names: list[str]) -> dict[str, str]:
        """Check the page's parameters, which may change after `fit`, and label each column."""
        check_option("include_rows", self.include_rows, [True, False, np.True_, np.False_])
        given = {} if self.display_names is None else self.display_names
        if not isinstance(given, Mapping):
            raise ValueError(f"display_names must be a dict from column to label; got {given!r}.")
        labels = dict(zip(names, names, strict=True))
        for key, label in given.items():
            key = str(key) if str(key) in labels else key
            labels[names[find_columns([key], names, "display_names")[0]]] = str(label)
        if len(set(labels.values())) < len(labels):
            raise ValueError("display_names gives two features one label. Give each its own.")
        return labels

    def _known_classes(self, classifies: bool) -> list[Any] | None:
        """The labels that fitted classifiers predict; none for unfitted ones."""
        if not classifies:
            return None
        known = [getattr(as_model(model), "classes_", []) for model in self.estimators.values()]
        is_single = all(np.ndim(label) == 0 for labels in known for label in labels)
        return np.unique(np.concatenate(known)).tolist() if is_single else []

    def _check_class_is_known(self, target: Target, folds: list[Fold]) -> None:
        if target.classes is None or not target.is_alone:
            return
        if self._is_prefit:
            is_known = [
                target.output in list(as_model(m).classes_) for m in self.estimators.values()
            ]
        else:
            is_known = [target.positive in target.values[fold.train] for fold in folds]
        if not all(is_known):
            raise ValueError(
                f"The class {target.output!r} is missing from some model's training rows. Choose "
                "another output, or stratified folds."
            )


def _as_list(columns: Any) -> list[Any]:
    if columns is None:
        return []
    return [columns] if np.isscalar(columns) else list(columns)


def _frozen_predictor(model: Any) -> str | None:
    """The name of a parameter that would bring its training into every fold."""
    for name, part in model.get_params().items():
        if isinstance(part, FrozenEstimator) and (is_classifier(part) or is_regressor(part)):
            return name
    return None


_FROZEN = (
    "is frozen, and would win if it has seen these rows. Pass that part unfitted; or fit the whole "
    "model, and give held-out rows with cv='prefit'."
)
_FITTED = (
    "is fitted, and would win if it has seen these rows. Pass clone(model) to cross-validate it, "
    "or cv='prefit' if the rows are held out."
)
_UNFITTED = "is not fitted, but cv='prefit' fits nothing. Fit it first, or choose another cv."
