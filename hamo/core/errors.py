"""Failures, named after what failed. Their messages are written for the user."""

import errno
import os
import traceback

DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO, errno.ESTALE)


class HamoError(Exception):
    """A failure whose message says all that the user needs; it is shown without a traceback."""


class InputError(HamoError):
    """The sweep or the machine is not fit to start. Raised before any work; exit status 2."""


class PluginError(InputError):
    """A fault in a user's own file, told by its line. It is never retried, scored or stored."""


class InfrastructureError(HamoError):
    """A process died, hung or could not start. It is retried, then reported, and never scored."""


class EndpointError(HamoError):
    """A role's endpoint gave no reply, after its client's own retries. It is reported, and never stored."""


class ResourceError(HamoError):
    """Ray could not provide a worker's devices in time."""


class SimulatorCrash(InfrastructureError):
    """The simulator raised on an action. If a fresh process repeats it, it is the episode's ending."""


class StoreError(HamoError):
    """A stored file is unreadable or does not match its digest."""


class StorageOutage(StoreError):
    """The storage is full or out of reach. No more work is started, since it could not be kept."""


class DamagedAdapter(StoreError):
    """A stored adapter does not match its digest. It has been removed, so its trial can train it again."""


class AdapterError(HamoError):
    """An adapter did not train, or an engine does not serve what was trained."""


class MethodError(HamoError):
    """A method cannot go on with the data that it has."""


class UnknownTask(HamoError):
    """A recording plays no task that can be told apart among the installed ones."""


class PromptTooLong(HamoError):
    """A prompt leaves no room for a reply. An agent may shorten it; otherwise the episode ends."""


def outage(error: OSError, place: object) -> StorageOutage:
    cause = os.strerror(error.errno) if error.errno else " ".join(str(error).split()).rstrip(".")
    where = f" at {place}" if place else ""
    return StorageOutage(f"The storage{where} failed: {cause}. What it holds is safe; mend it and run again.")


def explained(error: OSError) -> HamoError:
    """It is the storage's failure if a disk gave it, or if it came through the code that reaches the storage."""
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(error.__traceback__))
    if error.errno in DISK_FAULTS or any(module.startswith("hamo.store.") for module in modules):
        return outage(error, error.filename)
    return HamoError(f"{error.filename}: {error.strerror}." if error.filename else headline(error))


def headline(error: BaseException) -> str:
    """One line on any failure."""
    if isinstance(error, HamoError):
        return str(error)
    cause = getattr(error, "cause", None) or error  # Ray wraps an actor's exception in its traceback
    return f"{type(cause).__name__}: {cause}".splitlines()[0]
