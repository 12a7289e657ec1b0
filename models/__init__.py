"""Pretrained models in plain JAX.

loader = ttc.models.ZOO["resnet50"]
model = loader.load_model()
logits = model.apply(model.weights, *loader.load_inputs(model, image="cat.jpg"))
"""

from ttc.models.decoder import Decoder
from ttc.models.errors import ModelError
from ttc.models.loader import ZOO, Loader, find
from ttc.models.tasks import Classifier, Encoder, Model

__all__ = ["ZOO", "Classifier", "Decoder", "Encoder", "Loader", "Model", "ModelError", "find"]
