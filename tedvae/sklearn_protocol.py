"""What scikit-learn asks of an estimator, without depending on scikit-learn."""

import inspect
from dataclasses import fields
from typing import Any, Self

from tedvae.data.cells import nearest
from tedvae.settings import Settings


class ScikitLearn:
    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's settings, by name.

        Args:
            deep: For scikit-learn. No setting has parameters of its own.

        Examples:
            >>> TEDVAE(members=4).get_params()["members"]
            4
        """
        return {field.name: getattr(self, field.name) for field in fields(Settings)}

    def set_params(self, **params: Any) -> Self:
        """Change settings for the next `fit`, and return this object.

        Args:
            **params: Settings of the constructor.

        Examples:
            >>> TEDVAE().set_params(members=4)
            TEDVAE(members=4)
        """
        for name, value in params.items():
            if name not in self.get_params():
                raise ValueError(
                    f"There is no setting {name!r}. {nearest(name, self.get_params())}"
                )
            setattr(self, name, value)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return getattr(self, "_fit", None) is not None

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags

        inputs = InputTags(allow_nan=True, categorical=True, string=True)
        return Tags(estimator_type=None, target_tags=TargetTags(required=True), input_tags=inputs)

    def get_metadata_routing(self) -> Any:
        """Ask for every argument of `fit` and `score` beyond scikit-learn's X and y.

        Examples:
            >>> request = TEDVAE().get_metadata_routing()
        """
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        for method in ("fit", "score"):
            names = []
            for name, parameter in inspect.signature(getattr(self, method)).parameters.items():
                names += (
                    ["weights", "cluster"] if parameter.kind is parameter.VAR_KEYWORD else [name]
                )
            for name in names[2:]:
                if name != "checkpoint":  # the folds of a search cannot share one file
                    getattr(request, method).add_request(param=name, alias=True)
        # `Pipeline.score` always passes this on, if only as None, and fails if no step knows it.
        request.score.add_request(param="sample_weight", alias=None)
        return request

    @property
    def _metadata_request(self) -> Any:
        """Where the default scorer of scikit-learn 1.6 and 1.7 looks instead."""
        return self.get_metadata_routing()
