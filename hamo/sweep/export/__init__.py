"""`hamo export`: one stage of one trial, as files that need neither the store nor the study."""

from hamo.sweep.export.command import export_stage

__all__ = ["export_stage"]
