"""Another name for `local.weights`."""

from ivralo.runtime.models.local.weights import find_weights as find_weights
from ivralo.runtime.models.local.weights import model_file as model_file
