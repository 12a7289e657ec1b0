"""Pretrained models in plain JAX.

loader = ttc.models.ZOO["resnet50"]
model = loader.load_model()
logits = model.apply(model.weights, *loader.load_inputs(model, image="cat.jpg"))
"""

from ttc.models.errors import ModelError
from ttc.models.loader import ZOO, Loader
from ttc.models.tasks import Classifier, Decoder, Encoder, Model

__all__ = ["ZOO", "Classifier", "Decoder", "Encoder", "Loader", "Model", "ModelError"]
