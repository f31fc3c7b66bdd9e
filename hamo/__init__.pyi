from hamo.api.agent import Agent
from hamo.api.calls import export, load, plan, run
from hamo.api.results import IncompleteStudy, Results
from hamo.core.errors import HamoError, InputError

__all__ = ["Agent", "HamoError", "IncompleteStudy", "InputError", "Results", "export", "load", "plan", "run"]
