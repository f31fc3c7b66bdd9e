"""Everything that can be known to go wrong is found here, before any work."""

from dataclasses import replace
from importlib.util import find_spec

from hamo.core.endpoints import Endpoint
from hamo.core.errors import InputError, StoreError
from hamo.core.records import Backbone, EngineKind, Served
from hamo.methods import METHODS
from hamo.rollout.renderer import load_renderer
from hamo.runtime.layout import engine_gpus, training_shards
from hamo.runtime.resources import Hardware
from hamo.steps.sections.roles import BACKBONE
from hamo.steps.settings import Settings
from hamo.steps.steps import Models
from hamo.store.store import Store
from hamo.sweep.casting import CARDS, EMBEDDER, endpoints, model_names, reply_limit
from hamo.sweep.checkpoints import Checkpoints, language_model_config
from hamo.sweep.folders import STORE, out_place
from hamo.sweep.rates import too_large_for_cpu
from hamo.sweep.schema import StudySettings
from hamo.sweep.study import Study


def open_store(out: str, patience: float = 0) -> Store:
    store = Store(out_place(out) / STORE, patience)
    try:
        store.prepare()
    except OSError as error:
        cause = str(error.strerror or error).rstrip(".")
        raise InputError(f"--out: cannot write to {store.root.parent}: {cause}. Mend it, or give another.") from None
    except StoreError as error:
        raise InputError(str(error)) from None
    return store


def allot(hardware: Hardware, study: StudySettings, may_grow: bool = False) -> Hardware:
    """The share of the hardware that the study may use. On a cluster that `may_grow`, more may come."""
    gpus = hardware.gpus if study.max_gpus is None else study.max_gpus
    if gpus > hardware.gpus and not (may_grow and hardware.gpus):
        raise InputError(f"max_gpus is {gpus}, but there are {hardware.gpus} GPUs. Lower it, or leave it out.")
    gpus = min(gpus, hardware.gpus)
    if not hardware.total_cores:
        raise InputError("The Ray cluster offers no CPU. Start a node with --num-cpus above 0.")
    workers, devices = study.resources.train_workers or 1, gpus or hardware.cores
    if workers > devices:
        kind = "GPUs" if gpus else "cores"
        raise InputError(f"resources.train_workers is {workers}, but the study has {devices} {kind}. Lower it.")
    if not gpus and (divided := study.resources.cpu_devices or 1) * workers > devices:
        raise InputError(f"resources.cpu_devices is {divided}, but {devices} cores allow only {devices // workers}.")
    memory = int(study.resources.gpu_gb * 1e9) if study.resources.gpu_gb else hardware.gpu_bytes
    return replace(hardware, gpus=gpus, gpu_bytes=memory)


def check_cpu_suffices(study: Study, hardware: Hardware) -> None:
    unasked = not hardware.gpus and study.settings.max_gpus is None
    if unasked and (model := too_large_for_cpu(arm.settings for arm in study.arms)):
        raise InputError(
            f"There is no GPU for {model}. Run it on a GPU node, or on a cluster that one has joined, "
            "or accept the CPU with max_gpus=0."
        )


def check_engine(engine: EngineKind) -> None:
    if engine == "vllm" and not find_spec("vllm"):
        raise InputError("vLLM is not installed. Install hamo with its `vllm` extra, or set engine=transformers.")


def find_models(settings: Settings, hardware: Hardware, checkpoints: Checkpoints, max_rank: int) -> Models:
    engine, precision = settings.running(hardware.gpus > 0)
    check_engine(engine)
    method = METHODS[settings.method]
    found = {setting: checkpoints.find(setting, name) for setting, name in model_names(settings).items()}

    def served(setting: str) -> Served:
        config = language_model_config(setting, found[setting])
        load_renderer(found[setting].path)
        context = min(settings.context, config["max_position_embeddings"])
        _check_room(*reply_limit(settings, setting), context)
        model = Served(Backbone(found[setting], precision), engine, context, max_rank)
        engine_gpus(model, hardware)
        if setting == "model" and method.trains(settings):
            training_shards(model.backbone, hardware)
        return model

    backbone = served("model")
    if any(getattr(settings.roles, role, None) == BACKBONE for role in method.roles):
        _check_room("roles.max_tokens", settings.roles.max_tokens, backbone.context)
    others: dict[str, Served | Endpoint] = {name: served(name) for name in found if name not in ("model", EMBEDDER)}
    for name, endpoint in endpoints(settings).items():
        _check_room(*reply_limit(settings, name), settings.context)  # methods size their questions by it
        others[name] = endpoint
    roles = tuple((name.removeprefix("roles."), model) for name, model in others.items() if name != CARDS)
    return Models(backbone, others.get(CARDS), found.get(EMBEDDER), roles)


def _check_room(limit: str, reply_tokens: int, context: int) -> None:
    if reply_tokens >= context:
        raise InputError(f"{limit} leaves no room for a prompt in a context of {context} tokens. Lower it.")
