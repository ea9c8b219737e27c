"""Another name for `transport.streaming`."""

from ivralo.runtime.models.transport.streaming import StreamingModel as StreamingModel
