"""The photo reader: an image-text model's vector for the photo, against one vector for each label."""

from torch import Tensor
from torch.nn import functional
from transformers.modeling_outputs import BaseModelOutput

from .readers import Reader, Reading


class PhotoReader(Reader):
    def forward(self, image_features: Tensor | None, has_image: Tensor) -> Reading:
        """`[batch, features]` from the vision tower, and `[batch]`. A row with no photo scores zero."""
        if image_features is None:
            image_features = self.verbalizer.weight.new_zeros(len(has_image), self.verbalizer.weight.shape[1])
        features = functional.normalize(image_features.float(), dim=-1)[:, None]
        return Reading(features, self.verbalizer(features) * has_image[:, None, None], BaseModelOutput())
