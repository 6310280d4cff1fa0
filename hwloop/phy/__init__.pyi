from . import ldpc as ldpc
from .steps import demap as demap
from .steps import detect as detect
from .steps import modulate as modulate
from .steps import synchronise as synchronise
