"""The results of statsmodels' linear and generalised linear models.

They predict a mean, which for a binary model is a probability, so they count as regressors. Like
their own `predict`, they are explained without the offset or the exposure of their training rows.

A formula is split in two. A step evaluates its factors, such as `np.log(a)` or `C(b)`, and the
design matrix's columns are products of those, which makes the model a polynomial.
"""

import sys
from collections import OrderedDict
from itertools import product
from typing import Any

import numpy as np
from scipy import special

from sklearn_xai._data.validation import as_table, check_same_names
from sklearn_xai._models import links
from sklearn_xai._models.component import Component
from sklearn_xai._models.linear import Linear, simplest_form
from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._models.polynomial import Polynomial
from sklearn_xai._models.reader import Reader, dense, encode_numbers
from sklearn_xai._models.registry import register_adapter, register_model, register_wrapper
from sklearn_xai._models.terms import UNUSED
from sklearn_xai._utils.lazy import Lazy
from sklearn_xai._utils.types import Array, Rows

_LINKS_OF_MODELS: dict[str, links.Link | None] = {
    **dict.fromkeys(["GLS", "GLSAR", "MixedLM", "OLS", "QuantReg", "RLM", "WLS"]),
    **dict.fromkeys(["GeneralizedPoisson", "NegativeBinomial", "NegativeBinomialP"], np.exp),
    "Poisson": np.exp,
    "Logit": links.Sigmoid(),
    "MNLogit": links.Softmax(),
    "Probit": special.ndtr,
}
_MODELS_WITH_FAMILIES = ("GEE", "GLM")
_LINKS_OF_FAMILIES: dict[str, links.Link | None] = {
    "identity": None,
    "log": np.exp,
    "logit": links.Sigmoid(),
}


class _Fitted:
    """A results object, with its link and its coefficients."""

    def __init__(self, results: Any) -> None:
        self.results, model = results, results.model
        self.link = _LINKS_OF_MODELS.get(type(model).__name__)
        if type(model).__name__ in _MODELS_WITH_FAMILIES:
            link = model.family.link
            name = type(link).__name__.lower() if _is_own(link) else ""
            self.link = _LINKS_OF_FAMILIES.get(name, link.inverse)

    @property
    def coefficients(self) -> Array:
        """(n_design_columns, n_outputs), without the parameters of the variance."""
        model, parameters = self.results.model, np.array(self.results.params, dtype=np.float64)
        width = getattr(model, "k_fe", len(parameters) - getattr(model, "k_extra", 0))
        parameters = parameters.reshape(len(parameters), -1)
        if isinstance(self.link, links.Softmax):  # The first class is the reference.
            parameters = np.pad(parameters, [(0, 0), (1, 0)])
        return parameters[:width]


class ArrayResults(_Fitted):
    """A model that was fitted on a design matrix. Rows may leave out its constant column."""

    def predict(self, X: Rows) -> Array:
        return np.asarray(self.results.predict(self._design(X)))

    def margin(self, X: Rows) -> Array:
        if self.link is None:
            return self.predict(X)
        return np.asarray(self.results.predict(self._design(X), which="linear"))

    def component(self, n_columns: int) -> Linear:
        coefficients, constant = self.coefficients, self._missing_constant(n_columns)
        if constant is None:
            return Linear(coefficients, np.zeros(coefficients.shape[1]))
        return Linear(np.delete(coefficients, constant, axis=0), coefficients[constant])

    def _design(self, X: Rows) -> Array:
        table, constant = as_table(X), self._missing_constant(X.shape[1])
        names = getattr(self.results.model.data.orig_exog, "columns", None)
        if names is not None and all(isinstance(label, str) for label in table.labels or [0]):
            expected = [str(name) for j, name in enumerate(names) if j != constant]
            check_same_names(expected, table.names, "the model's fit")
        design = dense(encode_numbers(X))
        return design if constant is None else np.insert(design, constant, 1.0, axis=1)

    def _missing_constant(self, n_columns: int) -> int | None:
        """The position of the column of ones that rows of this width leave out, if they do."""
        model, width = self.results.model, len(self.coefficients)
        if n_columns == width:
            return None
        constant = model.data.const_idx
        is_ones = constant is not None and (model.exog is None or model.exog[0, constant] == 1)
        if n_columns != width - 1 or not is_ones:
            raise ValueError(f"X has {n_columns} features, but the model takes {width}.")
        return int(constant)


class FormulaResults:
    """A model that was fitted from a formula, and takes frames with the formula's variables."""

    def __init__(self, results: Any) -> None:
        self.results, factors = results, FormulaFactors(results)
        self.parts = [factors, _OnFactors(results, factors)]

    def predict(self, X: Rows) -> Array:
        return np.asarray(self.results.predict(_as_frame(X)))


class FormulaFactors:
    """The step that evaluates a formula's factors, each in the codings that its terms use.

    Where formulaic and not patsy has read the formula, it makes the whole design matrix.
    """

    def __init__(self, results: Any) -> None:
        self.results = results
        self._split: Lazy[tuple[list[Any], Array]] = Lazy(pickled=False)  # patsy cannot pickle.

    def transform(self, X: Rows) -> Rows:
        """The columns are named, which shows the source even of a level that the rows lack."""
        frame, specification = _as_frame(X), self._specification
        if not hasattr(specification, "term_codings"):
            return type(frame)(specification.get_model_matrix(frame, na_action="raise"))
        designs = self._split.get(self._split_terms)[0]
        matrices = sys.modules["patsy"].build_design_matrices(designs, frame, NA_action="raise")
        names = [name for design in designs for name in design.column_names]
        return type(frame)(np.hstack(matrices), columns=names)

    @property
    def products(self) -> Array:
        """For each column of the design matrix, the columns of this step that multiply to it."""
        if not hasattr(self._specification, "term_codings"):
            return np.arange(len(self._specification.column_names))[:, None]
        return self._split.get(self._split_terms)[1]

    @property
    def _specification(self) -> Any:
        data = self.results.model.data
        return data.model_spec if hasattr(data, "model_spec") else data.design_info

    def _split_terms(self) -> tuple[list[Any], Array]:
        """A patsy design for each coding of each factor, and `products`."""
        patsy, whole = sys.modules["patsy"], self._specification
        products: list[tuple[int, ...]] = []
        designs, n_made = [], 0
        for subterm in (each for coding in whole.term_codings.values() for each in coding):
            spans = []
            for factor in subterm.factors:
                info, contrast = whole.factor_infos[factor], subterm.contrast_matrices.get(factor)
                width = info.num_columns if contrast is None else contrast.matrix.shape[1]
                contrasts = {} if contrast is None else {factor: contrast}
                coding = {patsy.Term([factor]): [patsy.SubtermInfo([factor], contrasts, width)]}
                names = [f"{factor.name()}[{n_made + j}]" for j in range(width)]
                designs.append(patsy.DesignInfo(names, {factor: info}, OrderedDict(coding)))
                spans.append(range(n_made, n_made + width))
                n_made += width
            products += product(*reversed(spans))  # In patsy, the first factor varies fastest.
        degree = max(1, *map(len, products))
        return designs, np.array([(*each, *[UNUSED] * (degree - len(each))) for each in products])


class _OnFactors(_Fitted):
    """The rest of a formula's model, as a function of what `FormulaFactors` makes."""

    def __init__(self, results: Any, factors: FormulaFactors) -> None:
        super().__init__(results)
        self._factors = factors

    def predict(self, X: Rows) -> Array:
        return self.margin(X) if self.link is None else self.link(self.margin(X))

    def margin(self, X: Rows) -> Array:
        return self._polynomial.predict(encode_numbers(X))

    def component(self, n_columns: int) -> Component:
        return simplest_form(self._polynomial, n_columns)

    @property
    def _polynomial(self) -> Polynomial:
        coefficients = self.coefficients
        return Polynomial(self._factors.products, coefficients, np.zeros(coefficients.shape[1]))


class _ResultsReader(Reader):
    def __init__(self, model: ArrayResults | _OnFactors) -> None:
        super().__init__(model)
        self.link = model.link
        self.objective = "quantile" if type(model.results.model).__name__ == "QuantReg" else ""
        self.scale = links.scale_of(self.link).replace("margin", "linear predictor")
        # Under an inverse link, what raises the margin lowers the prediction.
        link = getattr(getattr(model.results.model, "family", None), "link", None)
        self.is_margin_default = getattr(link, "power", 1) > 0

    def margin(self, X: Rows) -> Array:
        return self.model.margin(X)

    def read(self) -> Component:
        return self.model.component(self._n_columns)

    def parse(self, method: str, n_columns: int) -> ParsedModel:
        self._n_columns = n_columns
        return super().parse(method, n_columns)


def _as_frame(X: Rows) -> Any:
    table = as_table(X)
    if table.labels is None:
        raise ValueError(
            "A model from a formula finds its variables by name. Pass a data frame, not an array."
        )
    return table.to_pandas()


def _is_own(part: Any) -> bool:
    return type(part).__module__.startswith("statsmodels.")


def _adapt(results: Any) -> ArrayResults | FormulaResults | None:
    model = results.model
    is_known = type(model).__name__ in (*_LINKS_OF_MODELS, *_MODELS_WITH_FAMILIES)
    is_replaced = "predict" in vars(results) or "predict" in vars(model)
    if not (is_known and _is_own(results) and _is_own(model)) or is_replaced:
        return None
    return FormulaResults(results) if hasattr(model, "formula") else ArrayResults(results)


register_adapter("statsmodels.ResultsWrapper", _adapt)
register_adapter("statsmodels.Results", _adapt)
register_wrapper(FormulaResults, lambda model: model.parts)
register_model(ArrayResults, _ResultsReader)
register_model(_OnFactors, _ResultsReader)
