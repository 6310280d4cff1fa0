from . import ldpc as ldpc
