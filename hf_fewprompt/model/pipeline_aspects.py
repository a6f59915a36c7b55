"""The "aspect-finding" pipeline."""

from collections.abc import Mapping
from typing import Any

from .errors import FewPromptError, refuse_arguments
from .pipeline_fewprompt import FewPromptPipeline


class AspectFindingPipeline(FewPromptPipeline):
    """For each text, a list of its aspects: `{"term", "start", "end", "label", "confidence"}`."""

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        refuse_arguments("The aspect-finding pipeline", options)
        return {}, {}, {}

    def __call__(self, inputs: Any, *args: Any, batch_size: int | None = None, **kwargs: Any) -> Any:
        if args:
            raise FewPromptError("The aspect-finding pipeline takes one input: a text, or a list of texts.")
        self._sanitize_parameters(**kwargs)
        size = batch_size or self._batch_size
        found = self.model.find_aspects(inputs, **({"batch_size": size} if size else {}))
        return found[0] if isinstance(inputs, str | Mapping) else found
