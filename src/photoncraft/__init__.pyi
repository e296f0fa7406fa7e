from .data.stack import Stack as Stack
from .errors import GuessedAxesWarning as GuessedAxesWarning
from .errors import InputError as InputError
from .inference.api import denoise as denoise
from .inference.denoiser import Denoiser as Denoiser
from .inference.stream import Stream as Stream
from .io.reading import read as read
from .io.reading import read_all as read_all
from .io.writing import write as write
from .networks.catalogue import load_model as load_model
from .networks.model import Model as Model
from .noise.model import NoiseModel as NoiseModel
from .sensor.calibration import calibrate as calibrate
from .training.patchcraft.pairs import Pairs as Pairs
from .training.patchcraft.pairs import craft_pairs as craft_pairs
from .training.patchcraft.retraining import retrain as retrain

__version__: str
