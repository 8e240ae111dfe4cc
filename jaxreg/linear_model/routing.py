"""Metadata routing from `fit` to the splitter and the scorer of a cross-validated estimator."""

from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

import numpy as np
import sklearn
from sklearn.base import BaseEstimator, is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from jaxreg.design import Source
from jaxreg.linear_model.base import Data


class RoutedMetadata(NamedTuple):
    split: dict[str, Any]
    score: dict[str, Any] | None  # None if routing does not apply to the scorer


class RoutingMixin(BaseEstimator):
    """For estimators with a `cv` parameter, and optionally `scoring`."""

    cv: Any

    # The splitter requests `groups` if it needs them.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": False}

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the router from `fit` to the splitter, and to a scorer from `make_scorer`."""
        router = MetadataRouter(owner=self).add_self_request(self)
        router.add(
            splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split")
        )
        if hasattr(scorer := getattr(self, "scoring", None), "get_metadata_routing"):
            router.add(
                scorer=scorer, method_mapping=MethodMapping().add(caller="fit", callee="score")
            )
        return router

    def _route_metadata(self, data: Data) -> RoutedMetadata:
        """Return the keyword arguments for the splitter and the scorer."""
        metadata = dict(data.metadata)
        groups = metadata.pop("groups", None)
        if not sklearn.get_config()["enable_metadata_routing"]:
            if metadata:
                raise ValueError(
                    f"fit got the extra arguments {sorted(metadata)}, which is only supported if "
                    "enable_metadata_routing=True. Remove them, or set it with sklearn.set_config."
                )
            return RoutedMetadata({"groups": groups}, None)
        router = self.get_metadata_routing()
        if groups is not None and router.consumes("fit", ["groups"]):
            metadata["groups"] = groups
        routed = process_routing(router, "fit", sample_weight=data.weights, **metadata)
        score = dict(routed["scorer"].score) if "scorer" in dict(router) else None
        return RoutedMetadata(routed["splitter"].split or {"groups": groups}, score)

    def _split_rows(self, data: Data) -> Iterable[Any]:
        """Return the (train, test) index pairs of `cv`."""
        X = np.empty((len(data.y), 0)) if isinstance(data.X, Source) else data.X
        splitter = check_cv(self.cv, data.y, classifier=is_classifier(self))
        return splitter.split(X, data.y, **self._route_metadata(data).split)
