"""One record for each metric: the public function that builds its query, and the recipe for its statistic.

A recipe draws on the schema and the analyst's own splits alone. To add a metric, write both in one of these
modules, join them with `@metric`, and list the name in that module's `__all__`.
"""

from daskholdout._metrics.classification import *  # noqa: F403
from daskholdout._metrics.descriptions import *  # noqa: F403
from daskholdout._metrics.probabilities import *  # noqa: F403
from daskholdout._metrics.ranking import *  # noqa: F403
from daskholdout._metrics.regression import *  # noqa: F403
