"""What scikit-learn asks of an estimator, without depending on scikit-learn."""

from dataclasses import fields
from typing import Any, Self

from tedvae.data.cells import nearest
from tedvae.settings import Settings


class ScikitLearn:
    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(Settings)}

    def set_params(self, **params: Any) -> Self:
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
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        for name in ("treatment", "covariates", "control", "weights", "cluster"):
            request.fit.add_request(param=name, alias=True)
        request.score.add_request(param="treatment", alias=True)
        return request
