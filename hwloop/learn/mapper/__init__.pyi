from .model import load_mapper as load_mapper
from .training import train_mapper as train_mapper
