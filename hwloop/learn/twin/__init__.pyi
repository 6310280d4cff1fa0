from .arrays import fit_twin as fit_twin
from .arrays import load_twin as load_twin
from .bench import fit_bursts as fit_bursts
from .captures import fit_captures as fit_captures
